/* A model at sizes that a request chose. The file gives the layers. All that callers see of the
 * ports comes from the first shape, so no configuration is read again. */
#include "graph/open_axes.h"

#include "base/arith.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t channels_of(const cvd_graph *graph, const cvd_port *port)
{
    return graph->tensors[port->tensor].shape.dims[1];
}

static void copy_declaration(cvd_port *port, const cvd_port *first)
{
    const cvd_port resized = cvd_port_resized(first, &port->shape);
    port->type = resized.type;
    port->declared = resized.declared;
    port->preprocessing = resized.preprocessing;
}

/* If the stored channels are an open axis, they are no colours, and are all scaled alike. */
static void copy_inputs(cvd_graph *graph, const cvd_graph *first)
{
    for (int i = 0; i < graph->input_count; i++) {
        cvd_port *port = &graph->inputs[i];
        const cvd_port *own = &first->inputs[i];
        const int64_t channels = channels_of(graph, port);
        copy_declaration(port, own);
        for (int64_t c = 0; c < channels; c++) {
            const int64_t from = channels == channels_of(first, own) ? c : 0;
            port->pixel_gain[c] = own->pixel_gain[from];
            port->pixel_bias[c] = own->pixel_bias[from];
        }
    }
}

/* The served outputs come in the first shape's order. The hidden ones may differ between sizes. */
static cvd_status copy_outputs(cvd_graph *graph, const cvd_graph *first, cvd_error *err)
{
    const int served = cvd_served_output_count(first);
    for (int i = 0; i < served; i++) {
        const cvd_port *own = &first->outputs[i];
        int at = i;
        while (graph->outputs[at].declared.file_position != own->declared.file_position)
            at++;
        cvd_port port = graph->outputs[at];
        graph->outputs[at] = graph->outputs[i];
        copy_declaration(&port, own);
        graph->outputs[i] = port;
        if (cvd_shape_elements(cvd_port_shape(&port)) != cvd_shape_elements(&port.shape))
            return cvd_fail(err, CVD_EINVAL, "output %s is then %s, which its reshape does not fit",
                            port.name, cvd_shape_format(&port.shape).text);
    }
    graph->hidden_output_count = graph->output_count - served;
    return CVD_OK;
}

static cvd_status check_rows(const cvd_graph *graph, const cvd_shape *sizes, cvd_error *err)
{
    for (int i = 0; i < graph->input_count; i++)
        if (cvd_shape_elements(&graph->inputs[i].shape) != cvd_shape_elements(&sizes[i]))
            return cvd_fail(err, CVD_EINVAL, "the rows of its fixed batch are then not kept apart");
    return CVD_OK;
}

/* Rounds the growing axes, and gives the other open ones the first shape's sizes. */
static void round_sizes(const cvd_open_axes *open, const cvd_shape *sizes, bool upwards,
                        cvd_shape *out)
{
    const cvd_graph *first = open->first->graph;
    for (int i = 0; i < first->input_count; i++) {
        out[i] = first->inputs[i].shape;
        for (int axis = 0; axis < out[i].rank; axis++) {
            const int64_t size = sizes[i].dims[axis];
            if (cvd_axis_is_in(open->inputs[i].growing, axis) && size != CVD_BATCH)
                out[i].dims[axis] = cvd_max(upwards ? cvd_round_up(size, open->multiple)
                                                    : size - size % open->multiple,
                                            open->least);
        }
    }
}

static bool takes(const cvd_open_axes *open, const cvd_shape *sizes)
{
    cvd_error unused;
    for (int i = 0; i < open->first->graph->input_count; i++)
        if (cvd_open_axes_check(open, i, &sizes[i], &unused))
            return false;
    cvd_graph *graph = NULL;
    const bool fits = open->import(open->source, sizes, true, &graph, &unused) == CVD_OK;
    cvd_graph_destroy(graph);
    return fits;
}

/* The sizes that it offers have been tried on the graph. */
static cvd_status refuse(const cvd_open_axes *open, const cvd_shape *sizes, cvd_error *err)
{
    cvd_shape *near = cvd_sizes_of(open->first);
    cvd_text text = {0};
    cvd_text_printf(&text, "the model cannot take ");
    cvd_sizes_name(open->first, sizes, &text);
    cvd_text_printf(&text, "; it takes ");
    bool found = false;
    for (int upwards = 1; near && !found && upwards >= 0; upwards--) {
        round_sizes(open, sizes, upwards, near);
        found = takes(open, near);
    }
    if (found && open->multiple > 1)
        cvd_text_printf(&text, "multiples of %" PRId64 ", such as ", open->multiple);
    if (found)
        cvd_sizes_name(open->first, near, &text);
    else
        cvd_text_printf(&text, "%s", open->first->shape_name);
    const cvd_error cause = *err;
    cvd_error_set(err, CVD_EINVAL, "%s (%.600s)", text.data ? text.data : "", cause.text);
    cvd_text_free(&text);
    free(near);
    return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
}

/* Layers mostly come in the same order, so each search goes on from the last one's end. False if
 * some filters are not the first shape's, as when a scale that depends on the size is folded in. */
static bool borrow_filters(cvd_graph *graph, const cvd_graph *first)
{
    int at = 0;
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        if (layer->weights || !layer->origin)
            continue;
        for (int tried = 0; strcmp(first->layers[at].name, layer->name) != 0; tried++) {
            if (tried == first->layer_count)
                return false;
            at = (at + 1) % first->layer_count;
        }
        if (first->layers[at].origin != layer->origin)
            return false;
        layer->weights = first->layers[at].weights;
        layer->borrows_weights = true;
    }
    return true;
}

/* Quantising rounds the filters in place, so it needs its own copy of them. */
static cvd_status import(cvd_graph **out, const cvd_open_axes *open, const cvd_shape *sizes,
                         cvd_error *err)
{
    if (!open->finish && open->first->graph->layer_count > 0) {
        CVD_TRY(open->import(open->source, sizes, true, out, err));
        if (borrow_filters(*out, open->first->graph))
            return CVD_OK;
        cvd_graph_destroy(*out);
        *out = NULL;
    }
    return open->import(open->source, sizes, false, out, err);
}

static cvd_status build(cvd_model *model, const cvd_open_axes *open, const cvd_shape *sizes,
                        cvd_error *err)
{
    const cvd_graph *first = open->first->graph;
    if (import(&model->graph, open, sizes, err) || check_rows(model->graph, sizes, err) ||
        copy_outputs(model->graph, first, err))
        return err->status == CVD_EINVAL ? refuse(open, sizes, err) : err->status;
    copy_inputs(model->graph, first);
    cvd_text name = {0};
    cvd_sizes_name(open->first, sizes, &name);
    model->shape_name = name.data;
    if (name.failed)
        return cvd_graph_out_of_memory(err);
    return open->finish ? open->finish(open->finish_context, model->graph, err) : CVD_OK;
}

cvd_status cvd_model_specialise(cvd_model **out, const cvd_open_axes *open, const cvd_shape *sizes,
                                cvd_error *err)
{
    cvd_model *model = malloc(sizeof *model);
    if (!model)
        return cvd_graph_out_of_memory(err);
    *model = *open->first;
    model->is_specialised = true;
    model->graph = NULL;
    model->next_shape = NULL;
    model->shape_name = NULL;
    const cvd_status status = build(model, open, sizes, err);
    if (status == CVD_OK)
        *out = model;
    else
        cvd_model_destroy(model);
    return status;
}
