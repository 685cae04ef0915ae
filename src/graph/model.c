#include "graph/open_axes.h"

#include <stdlib.h>

static void free_labels(cvd_labels *labels)
{
    for (int i = 0; i < labels->count; i++)
        free(labels->names[i]);
    free(labels->names);
}

static void free_description(cvd_model *model)
{
    free_labels(&model->labels);
    for (int i = 0; i < CVD_MAX_PORTS; i++)
        free_labels(&model->output_labels[i]);
    free(model->parameters);
    free(model->name);
}

void cvd_model_destroy(cvd_model *model)
{
    if (model && model->open && !model->is_specialised && model->open->first == model)
        cvd_open_axes_destroy(model->open);
    for (cvd_model *next; model; model = next) {
        next = model->next_shape;
        if (!model->is_specialised)
            free_description(model);
        cvd_graph_destroy(model->graph);
        free(model->shape_name);
        free(model);
    }
}

/* The port as it would be if each size that requests choose were -1. */
static cvd_port with_open_axes(const cvd_model *model, bool is_input, int index)
{
    const cvd_port *port = &(is_input ? model->graph->inputs : model->graph->outputs)[index];
    if (!model->open)
        return *port;
    const unsigned axes = is_input ? model->open->inputs[index].axes
                                   : model->open->output_axes[port->declared.file_position];
    cvd_shape shape = port->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (cvd_axis_is_in(axes, axis))
            shape.dims[axis] = -1;
    return cvd_port_resized(port, &shape);
}

cvd_shape cvd_port_open_shape(const cvd_model *model, bool is_input, int index)
{
    const cvd_port *first = &(is_input ? model->graph->inputs : model->graph->outputs)[index];
    const cvd_port opened = with_open_axes(model, is_input, index);
    cvd_shape shape = *cvd_port_shape(&opened);
    if (first->declared.one_row)
        shape.dims[0] = 1;
    if (model->graph->file_batch && shape.dims[0] == CVD_BATCH)
        shape.dims[0] = model->graph->file_batch;
    for (; model; model = model->next_shape) {
        const cvd_port *port = &(is_input ? model->graph->inputs : model->graph->outputs)[index];
        for (int axis = 0; axis < shape.rank; axis++)
            if (cvd_port_shape(port)->dims[axis] != cvd_port_shape(first)->dims[axis] ||
                (port->counted_by && port->counted_axis == axis))
                shape.dims[axis] = -1;
    }
    return shape;
}

void cvd_ports_in_order(const cvd_port *ports, int count, int *order)
{
    int next = 0;
    for (int i = 0; i < count; i++)
        next += ports[i].declared.position > 0;
    for (int i = 0; i < count; i++)
        order[ports[i].declared.position > 0 ? ports[i].declared.position - 1 : next++] = i;
}

const char *cvd_model_label(const cvd_model *model, int output, int64_t row_elements, int64_t index)
{
    const cvd_labels *own = &model->output_labels[output];
    if (own->count > 0)
        return index < own->count && *own->names[index] ? own->names[index] : NULL;
    return model->labels.count == row_elements ? model->labels.names[index] : NULL;
}

void cvd_model_list_shapes(const cvd_model *model, cvd_text *out)
{
    for (; model && model->shape_name; model = model->next_shape)
        cvd_text_printf(out, "%s%s", model->shape_name, model->next_shape ? " or " : "");
}

cvd_status cvd_model_wrap(const cvd_model *model, cvd_error *err)
{
    err->names_model = true;
    if (model->shape_name)
        return cvd_wrap(err, "model %s with %s", model->name, model->shape_name);
    return cvd_wrap(err, "model %s", model->name);
}
