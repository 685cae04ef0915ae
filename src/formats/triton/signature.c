#include "formats/triton/signature.h"

#include "base/log.h"
#include "formats/labels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN_SIZE = -1 };

static cvd_status find_port(cvd_port *ports, int count, const char *name, cvd_port **out,
                            cvd_error *err)
{
    for (*out = ports; *out < ports + count; ++*out)
        if (strcmp((*out)->name, name) == 0)
            return CVD_OK;
    cvd_text names = {0};
    for (int i = 0; i < count; i++)
        cvd_text_printf(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    cvd_error_set(err, CVD_EINVAL, "the model's file has only %s", names.data ? names.data : "");
    cvd_text_free(&names);
    return CVD_EINVAL;
}

/* Whether a port of the file's type can be served as another, with no loss beyond FP16's rounding.
 */
static bool can_serve_as(cvd_type own, cvd_type wanted, bool is_input)
{
    if (!cvd_type_is_integer(own) || !cvd_type_is_integer(wanted))
        return cvd_type_is_integer(own) == cvd_type_is_integer(wanted);
    const cvd_type_facts *from = cvd_type_of(own), *to = cvd_type_of(wanted);
    return is_input ? own == wanted : to->least <= from->least && to->most >= from->most;
}

static cvd_status declare_type(cvd_port *port, bool is_input, const char *name, cvd_error *err)
{
    const char *own = cvd_type_of(port->type)->name;
    const size_t prefix = strlen("TYPE_");
    cvd_type type;
    if (!*name)
        return CVD_OK;
    if (strncmp(name, "TYPE_", prefix) == 0 && cvd_type_find(name + prefix, &type) &&
        can_serve_as(port->type, type, is_input)) {
        port->type = type;
        return CVD_OK;
    }
    if (!cvd_type_is_integer(port->type))
        return cvd_fail(err, CVD_EINVAL,
                        "data_type is %s, but the model's file has floats there, "
                        "which convd serves as TYPE_FP32 or TYPE_FP16",
                        name);
    if (is_input || !(strstr(name, "INT") || strcmp(name, "TYPE_BOOL") == 0))
        return cvd_fail(err, CVD_EINVAL, "data_type is %s, but the model's file has TYPE_%s", name,
                        own);
    cvd_log_warning("output %s is served as %s, since its data_type %s cannot hold all of that",
                    port->name, own, name);
    return CVD_OK;
}

static cvd_shape with_batch_axis(const cvd_triton_config *config, cvd_shape shape)
{
    if (config->max_batch > 0) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof *shape.dims);
        shape.dims[0] = OPEN_SIZE;
    }
    return shape;
}

/* The open sizes of `dims` are those of the reshape, in the same order, and the port gives their
 * values. A reshape may fix the port's open batch at 1. */
static cvd_status declare_shape(cvd_port *port, const cvd_triton_config *config,
                                const cvd_triton_tensor *tensor, cvd_error *err)
{
    const cvd_shape inner = with_batch_axis(config, tensor->file_dims);
    const cvd_shape outer = with_batch_axis(config, tensor->dims);
    int64_t open_sizes[CVD_MAX_RANK] = {0};
    int open_count = 0, used = 0;
    bool fits = inner.rank == port->shape.rank;
    for (int axis = 0; fits && axis < inner.rank; axis++) {
        const int64_t size = port->shape.dims[axis];
        if (inner.dims[axis] == OPEN_SIZE) {
            open_sizes[open_count++] = size;
            port->declared.open_file_axes |= 1U << axis;
        } else {
            fits = inner.dims[axis] == (size == CVD_BATCH ? 1 : size);
        }
    }
    if (!fits)
        return cvd_fail(err, CVD_EINVAL, "reshape gives %s, but the model's file has %s",
                        cvd_shape_format(&inner).text, cvd_shape_format(&port->shape).text);
    cvd_shape shape = outer;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] != OPEN_SIZE)
            continue;
        shape.dims[axis] = open_sizes[used++];
        port->declared.open_axes |= 1U << axis;
    }
    if (used != open_count || cvd_shape_elements(&shape) != cvd_shape_elements(&port->shape))
        return cvd_fail(err, CVD_EINVAL,
                        "dims gives %s and reshape %s, which must have as many elements and as "
                        "many open sizes",
                        cvd_shape_format(&outer).text, cvd_shape_format(&inner).text);
    port->declared.reshaped = true;
    port->declared.shape = shape;
    return CVD_OK;
}

/* The format describes `dims`, so it holds for the port only if a reshape keeps the last axis. */
static void declare_format(cvd_port *port, const cvd_triton_tensor *tensor)
{
    const cvd_shape *seen = cvd_port_shape(port);
    port->declared.format = tensor->format;
    if (tensor->format == CVD_FORMAT_NHWC && port->shape.rank == 4 && seen->rank > 0 &&
        seen->dims[seen->rank - 1] == port->shape.dims[3])
        port->preprocessing.channels_last = true;
}

/* Where the batch axis is beyond doubt, an output's `dims` decide nothing, and may be anything. */
static cvd_status check_rank(const cvd_port *port, bool is_input, const cvd_triton_config *config,
                             const cvd_triton_tensor *tensor, cvd_error *err)
{
    const int first = config->max_batch > 0;
    if (tensor->dims.rank + first > CVD_MAX_RANK)
        return cvd_fail(err, CVD_EINVAL, "dims has more than %d sizes", CVD_MAX_RANK - first);
    if (tensor->reshaped || (first && !is_input) || tensor->dims.rank == 0 ||
        tensor->dims.rank + first == port->shape.rank)
        return CVD_OK;
    cvd_text sizes = {0};
    for (int axis = first; axis < port->shape.rank; axis++)
        cvd_text_printf(&sizes, "%s%" PRId64, axis > first ? ", " : "",
                        port->shape.dims[axis] == CVD_BATCH ? OPEN_SIZE : port->shape.dims[axis]);
    cvd_error_set(
        err, CVD_EINVAL, "dims has %d sizes %s, but the model's file has %s; write dims: [%s]%s",
        tensor->dims.rank, first ? "after the batch axis" : "and no batch axis before them",
        cvd_shape_format(&port->shape).text, sizes.data ? sizes.data : "1",
        sizes.data ? "" : " reshape { shape: [] }");
    cvd_text_free(&sizes);
    return CVD_EINVAL;
}

static cvd_status declare_port(cvd_port *port, bool is_input, const cvd_triton_config *config,
                               const cvd_triton_tensor *tensor, cvd_error *err)
{
    CVD_TRY(declare_type(port, is_input, tensor->data_type, err));
    CVD_TRY(check_rank(port, is_input, config, tensor, err));
    if (tensor->reshaped && port->counted_by)
        return cvd_fail(err, CVD_EINVAL,
                        "its size depends on the data, so it cannot have a reshape");
    if (tensor->reshaped)
        CVD_TRY(declare_shape(port, config, tensor, err));
    else
        port->declared.one_row =
            config->unbatched && tensor->dims.dims[0] == 1 && port->shape.dims[0] == CVD_BATCH;
    declare_format(port, tensor);
    return CVD_OK;
}

static cvd_status declare_ports(cvd_port *ports, int count, const cvd_triton_config *config,
                                bool is_input, cvd_error *err)
{
    const cvd_triton_tensors *tensors = is_input ? &config->inputs : &config->outputs;
    for (int i = 0; i < tensors->count; i++) {
        const cvd_triton_tensor *tensor = &tensors->items[i];
        cvd_port *port;
        if (find_port(ports, count, tensor->name, &port, err) ||
            declare_port(port, is_input, config, tensor, err))
            return cvd_wrap(err, "%s \"%.80s\"", is_input ? "input" : "output", tensor->name);
        port->declared.position = i + 1;
    }
    return CVD_OK;
}

/* The hidden outputs are still computed, so that the graph stays the one for which its plans and
 * scales were stored. */
static void hide_unlisted_outputs(cvd_graph *graph)
{
    int served = 0;
    for (int i = 0; i < graph->output_count; i++) {
        cvd_port port = graph->outputs[i];
        const int place = port.declared.position > 0 ? served++ : i;
        memmove(&graph->outputs[place + 1], &graph->outputs[place],
                (size_t)(i - place) * sizeof port);
        graph->outputs[place] = port;
    }
    graph->hidden_output_count = graph->output_count - served;
}

static cvd_status load_labels(cvd_model *model, const cvd_triton_tensor *output, const char *folder,
                              cvd_error *err)
{
    cvd_text path = {0};
    cvd_text_printf(&path, "%s/%s", folder, output->label_file);
    if (path.failed) {
        cvd_text_free(&path);
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    }
    const cvd_status status = cvd_labels_load_for_output(model, output->name, path.data, err);
    cvd_text_free(&path);
    return status;
}

/* A network that cannot be batched still has the batch axis that its callers expect, if that is 1
 * on every port. */
static bool has_batch_of_one(const cvd_graph *graph)
{
    if (graph->file_batch)
        return graph->file_batch == 1;
    for (int i = 0; i < graph->input_count + cvd_served_output_count(graph); i++) {
        const cvd_shape *shape = cvd_port_shape(
            i < graph->input_count ? &graph->inputs[i] : &graph->outputs[i - graph->input_count]);
        if (shape->rank == 0 || shape->dims[0] != 1)
            return false;
    }
    return true;
}

/* Whether some tensor's sizes are the file's less its open batch axis. */
static bool omits_batch(const cvd_graph *graph, const cvd_port *ports, int count,
                        const cvd_triton_tensors *tensors)
{
    for (const cvd_port *port = ports; port < ports + count; port++)
        for (int i = 0; i < tensors->count; i++) {
            const cvd_triton_tensor *tensor = &tensors->items[i];
            if (strcmp(tensor->name, port->name) == 0 && tensor->dims.rank > 0 &&
                tensor->file_dims.rank + 1 == port->shape.rank)
                return (graph->batched && !graph->file_batch) || graph->batch_was_open;
        }
    return false;
}

/* Triton completes such a configuration with a max_batch_size. Only its sign matters here. The
 * result borrows from the original. */
static cvd_triton_config complete(cvd_triton_config config, const cvd_graph *graph)
{
    if (!config.states_max_batch &&
        (omits_batch(graph, graph->inputs, graph->input_count, &config.inputs) ||
         omits_batch(graph, graph->outputs, graph->output_count, &config.outputs))) {
        config.max_batch = 1;
        config.unbatched = false;
    }
    return config;
}

cvd_status cvd_triton_apply_signature(cvd_model *model, const cvd_triton_config *written,
                                      const char *label_folder, cvd_error *err)
{
    cvd_graph *graph = model->graph;
    const cvd_triton_config completed = complete(*written, graph), *config = &completed;
    CVD_TRY(declare_ports(graph->inputs, graph->input_count, config, true, err));
    CVD_TRY(declare_ports(graph->outputs, cvd_served_output_count(graph), config, false, err));
    if (config->outputs.count > 0 && config->outputs.count < cvd_served_output_count(graph))
        hide_unlisted_outputs(graph);
    if (config->unbatched)
        model->batch_axis = CVD_BATCH_AXIS_HIDDEN;
    else if (config->max_batch > 0 && has_batch_of_one(graph))
        model->batch_axis = CVD_BATCH_AXIS_SHOWN;
    for (int i = 0; label_folder && i < config->outputs.count; i++)
        if (*config->outputs.items[i].label_file)
            CVD_TRY(load_labels(model, &config->outputs.items[i], label_folder, err));
    return CVD_OK;
}
