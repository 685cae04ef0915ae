#include "server/core/sizes/shape_choice.h"

#include "graph/open_axes.h"

bool cvd_shape_fits(const cvd_shape *sent, cvd_shape declared)
{
    for (int axis = 0; axis < declared.rank; axis++)
        if (declared.dims[axis] == CVD_BATCH)
            declared.dims[axis] = sent->dims[axis];
    return cvd_shape_equal(sent, &declared);
}

static cvd_shape with_channels_last(const cvd_shape *shape)
{
    const int64_t *dims = shape->dims;
    return (cvd_shape){4, {dims[0], dims[2], dims[3], dims[1]}};
}

static bool may_be_pixels(const cvd_port *port, const cvd_sent_input *input)
{
    return input->type == CVD_TYPE_UINT8 && port->shape.rank == 4 && !port->declared.reshaped;
}

/* Whether the port takes that shape. Sets `channels_last`. */
static bool port_takes(const cvd_port *port, const cvd_shape *sent, cvd_sent_input *input)
{
    const bool as_declared = cvd_shape_fits(sent, *cvd_port_shape(port));
    input->channels_last = !as_declared && may_be_pixels(port, input) &&
                           cvd_shape_fits(sent, with_channels_last(&port->shape));
    return as_declared || input->channels_last;
}

cvd_status cvd_input_check_layout(const cvd_port *port, const cvd_shape *sent,
                                  cvd_sent_input *input, cvd_error *err)
{
    if (port_takes(port, sent, input))
        return CVD_OK;
    const cvd_shape pixels = with_channels_last(&port->shape);
    const bool either = may_be_pixels(port, input);
    return cvd_fail(err, CVD_EINVAL, "`shape` is %s, expected %s%s%s", cvd_shape_format(sent).text,
                    cvd_shape_format(cvd_port_shape(port)).text, either ? " or " : "",
                    either ? cvd_shape_format(&pixels).text : "");
}

/* Files fit any shape, and a tensor that is faulty in another way gets its own error later. Also
 * appends the shapes that were sent to *account, if that is given. */
static bool tensors_fit(const cvd_call_descriptor *call, const cvd_graph *graph, bool either_layout,
                        cvd_text *account)
{
    bool fit = true;
    for (int i = 0; i < call->input_count; i++) {
        const cvd_input_descriptor *sent = &call->inputs[i];
        cvd_sent_input input = {0};
        cvd_error unused;
        if (cvd_find_port(sent->name, "input", graph->inputs, graph->input_count, &input.port,
                          &unused) ||
            !cvd_type_find(sent->datatype, &input.type))
            continue;
        fit &= port_takes(&graph->inputs[input.port], &sent->shape, &input) &&
               (either_layout || !input.channels_last);
        if (account)
            cvd_text_printf(account, "input \"%s\" has `shape` %s, ", sent->name,
                            cvd_shape_format(&sent->shape).text);
    }
    return fit;
}

static cvd_status choose_listed(cvd_call_header *header, const cvd_call_descriptor *call,
                                cvd_error *err)
{
    const cvd_model *first = header->model;
    if (!first->next_shape)
        return CVD_OK;
    for (int either_layout = 0; either_layout <= 1; either_layout++) {
        for (const cvd_model *model = first; model; model = model->next_shape) {
            if (tensors_fit(call, model->graph, either_layout, NULL)) {
                header->model = model;
                return CVD_OK;
            }
        }
    }
    cvd_text message = {0};
    tensors_fit(call, first->graph, false, &message);
    cvd_text_printf(&message, "expected a batch of ");
    cvd_model_list_shapes(first, &message);
    cvd_error_set(err, CVD_EINVAL, "%s (--input-shape)", message.data ? message.data : "");
    cvd_text_free(&message);
    return CVD_EINVAL;
}

/* Pixels may come with their channels last. */
static cvd_shape read_size(const cvd_open_axes *open, const cvd_sent_input *input,
                           const cvd_shape *sent)
{
    const cvd_port *port = &open->first->graph->inputs[input->port];
    const int64_t *dims = sent->dims, channels = port->shape.dims[1];
    const bool channels_last = may_be_pixels(port, input) && sent->rank == 4 &&
                               dims[1] != channels && dims[3] == channels &&
                               !cvd_axis_is_in(open->inputs[input->port].growing, 1);
    const cvd_shape planes = {4, {dims[0], dims[3], dims[1], dims[2]}};
    return cvd_open_axes_read(open, input->port, channels_last ? &planes : sent);
}

/* An open first axis stays the batch while its rows fit in one, so that requests still share it. */
static void keep_batch(cvd_shape *sizes, const cvd_graph *graph, int max_batch)
{
    int64_t rows = CVD_BATCH;
    bool fits = graph->batched;
    for (int i = 0; fits && i < graph->input_count; i++) {
        const int64_t own = sizes[i].dims[0];
        fits = own == CVD_BATCH || (own <= max_batch && (rows == CVD_BATCH || own == rows));
        rows = own == CVD_BATCH ? rows : own;
    }
    for (int i = 0; graph->batched && i < graph->input_count; i++)
        if (fits || sizes[i].dims[0] == CVD_BATCH)
            sizes[i].dims[0] = fits ? CVD_BATCH : rows;
}

static cvd_status choose_sizes(cvd_call_header *header, const cvd_call_descriptor *call,
                               int max_batch, cvd_error *err)
{
    const cvd_open_axes *open = header->model->open;
    const cvd_graph *graph = open->first->graph;
    header->model = open->first;
    if (!(header->sizes = cvd_sizes_of(open->first)))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (const cvd_input_descriptor *sent = call->inputs; sent < call->inputs + call->input_count;
         sent++) {
        cvd_sent_input input = {0};
        cvd_error unused;
        if (!cvd_find_port(sent->name, "input", graph->inputs, graph->input_count, &input.port,
                           &unused) &&
            cvd_type_find(sent->datatype, &input.type))
            header->sizes[input.port] = read_size(open, &input, &sent->shape);
    }
    keep_batch(header->sizes, graph, max_batch);
    for (const cvd_model *listed = open->first; listed; listed = listed->next_shape)
        if (cvd_model_has_sizes(listed, header->sizes))
            return CVD_OK;
    for (int i = 0; i < graph->input_count; i++)
        if (cvd_open_axes_check(open, i, &header->sizes[i], err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[i].name);
    return CVD_OK;
}

cvd_status cvd_header_choose_shape(cvd_call_header *header, const cvd_call_descriptor *call,
                                   int max_batch, cvd_error *err)
{
    return header->model->open ? choose_sizes(header, call, max_batch, err)
                               : choose_listed(header, call, err);
}
