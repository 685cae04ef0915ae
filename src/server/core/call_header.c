/* Checks an inference's descriptors against the model. */
#include "server/core/call_header.h"

#include "base/arith.h"
#include "formats/samples/sample.h"
#include "graph/open_axes.h"
#include "server/core/limits.h"
#include "server/core/sizes/shape_choice.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

cvd_status cvd_find_port(const char *name, const char *role, const cvd_port *ports, int count,
                         int *out, cvd_error *err)
{
    for (*out = 0; *out < count; ++*out)
        if (strcmp(ports[*out].name, name) == 0)
            return CVD_OK;
    cvd_text names = {0};
    for (int i = 0; i < count; i++)
        cvd_text_printf(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    cvd_error_set(err, CVD_EINVAL, "there is no %s \"%.100s\"; the model has %s", role, name,
                  names.data ? names.data : "none");
    cvd_text_free(&names);
    return CVD_EINVAL;
}

static cvd_status copy_place(cvd_shared_place *out, const cvd_shared_place *place, cvd_error *err)
{
    *out = *place;
    if (place->region && !(out->region = strdup(place->region)))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return CVD_OK;
}

/* Of a shape that fits. */
static int64_t rows_of(const cvd_shape *sent, const cvd_shape *declared)
{
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] == CVD_BATCH)
            return sent->dims[axis];
    return 1;
}

static cvd_status set_rows(cvd_call_header *header, int max_batch, int64_t rows, cvd_error *err)
{
    const int fixed = header->model->graph->file_batch, most = fixed ? fixed : max_batch;
    if (rows < 1 || rows > most)
        return cvd_fail(err, CVD_EINVAL, "the batch size is %" PRId64 ", expected 1 to %d%s", rows,
                        most, fixed ? ", as the model's file fixes it" : " (--max-batch)");
    if (header->rows && header->rows != rows)
        return cvd_fail(err, CVD_EINVAL,
                        "the batch size is %" PRId64 ", expected %d as in the inputs before it",
                        rows, header->rows);
    header->rows = (int)rows;
    return CVD_OK;
}

/* The device normalises along the second axis, whatever that axis means to the model. */
static cvd_status check_pixel_rule(const cvd_port *port, const cvd_sent_input *input,
                                   cvd_error *err)
{
    if (input->type != CVD_TYPE_UINT8)
        return CVD_OK;
    CVD_TRY(cvd_port_check_pixels(port, err));
    const cvd_preprocessing *rule = &port->preprocessing;
    cvd_frame frame;
    if (!cvd_port_frame(port, &frame) || !frame.channels_last)
        return CVD_OK;
    for (int c = 1; c < frame.channels; c++)
        if (rule->mean[c] != rule->mean[0] || rule->std[c] != rule->std[0])
            return cvd_fail(err, CVD_EINVAL,
                            "it has its channels last and a mean or std for each, "
                            "which UINT8 cannot take; send FP32, or the pixels as a file in BYTES");
    return CVD_OK;
}

static cvd_status take_files(cvd_call_header *header, int max_batch,
                             const cvd_input_descriptor *sent, cvd_sent_input *input,
                             cvd_error *err)
{
    const cvd_graph *graph = header->model->graph;
    const cvd_port *port = &graph->inputs[input->port];
    const int64_t first_axis = graph->batched ? CVD_BATCH : cvd_max(port->shape.dims[0], 1);
    const cvd_shape list = {1, {first_axis}}, column = {2, {first_axis, 1}};
    if (!cvd_shape_fits(&sent->shape, list) && !cvd_shape_fits(&sent->shape, column))
        return cvd_fail(err, CVD_EINVAL,
                        "`shape` is %s, expected %s or %s for BYTES: a file for each row",
                        cvd_shape_format(&sent->shape).text, cvd_shape_format(&list).text,
                        cvd_shape_format(&column).text);
    CVD_TRY(set_rows(header, max_batch, graph->batched ? sent->shape.dims[0] : 1, err));
    input->type = cvd_sample_type(port);
    input->file_count = sent->shape.dims[0];
    if (sent->has_contents == sent->is_raw || input->place.region)
        return cvd_fail(err, CVD_EINVAL,
                        "BYTES needs one of `data` and `binary_data_size`, and no shared memory");
    const cvd_tensor_contents *data = &sent->contents;
    if (sent->has_contents &&
        (data->count != input->file_count || data->string_count != data->count))
        return cvd_fail(err, CVD_EINVAL,
                        "`data` has %" PRId64 " strings in %" PRId64 " elements, expected %" PRId64
                        " strings of base64",
                        data->string_count, data->count, input->file_count);
    if (sent->raw_bytes + (int64_t)data->string_bytes > CVD_MAX_FILES_BYTES)
        return cvd_fail(err, CVD_EINVAL, "its files are over the limit of %d MiB",
                        CVD_MAX_FILES_BYTES >> 20);
    if (sent->has_contents)
        cvd_text_append(&input->files, data->strings, data->string_bytes);
    header->has_files = true;
    return CVD_OK;
}

/* Checks that the elements come in exactly one way, and that there are as many as the shape has. */
static cvd_status take_elements(const cvd_input_descriptor *sent, cvd_sent_input *input,
                                cvd_error *err)
{
    const int64_t bytes = input->elements * (int64_t)cvd_type_bytes(input->type);
    if (sent->place.region && (sent->has_contents || sent->is_raw))
        return cvd_fail(err, CVD_EINVAL, "it is both in shared memory and in the body");
    if (sent->place.region && sent->place.bytes != bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "`shared_memory_byte_size` is %" PRId64 ", expected %" PRId64,
                        sent->place.bytes, bytes);
    if (!sent->place.region && sent->has_contents == sent->is_raw)
        return cvd_fail(err, CVD_EINVAL, "it has %s `binary_data_size`, expected one of them",
                        sent->is_raw ? "both `data` and" : "neither `data` nor");
    if (sent->is_raw && sent->raw_bytes != bytes)
        return cvd_fail(
            err, CVD_EINVAL, "`binary_data_size` is %" PRId64 ", expected %" PRId64 " for %s %s",
            sent->raw_bytes, bytes, sent->datatype, cvd_shape_format(&sent->shape).text);
    return sent->has_contents ? cvd_input_take_contents(input, &sent->contents, &sent->shape, err)
                              : CVD_OK;
}

/* It shows the open sizes as metadata does. */
static cvd_status refuse_layout(const cvd_model *model, const cvd_input_descriptor *sent,
                                const cvd_sent_input *input, cvd_error *err)
{
    const cvd_shape open = cvd_port_open_shape(model, true, input->port);
    cvd_text sizes = {0};
    for (int axis = 0; axis < open.rank; axis++)
        cvd_text_printf(&sizes, "%s%" PRId64, axis ? ", " : "", open.dims[axis]);
    cvd_error_set(err, CVD_EINVAL, "`shape` is %s, expected [%s], where -1 is any size",
                  cvd_shape_format(&sent->shape).text, sizes.data ? sizes.data : "");
    cvd_text_free(&sizes);
    return CVD_EINVAL;
}

static cvd_status take_input(cvd_call_header *header, int max_batch,
                             const cvd_input_descriptor *sent, cvd_sent_input *input,
                             cvd_error *err)
{
    for (const cvd_sent_input *earlier = header->inputs; earlier < input; earlier++)
        if (earlier->port == input->port)
            return cvd_fail(err, CVD_EINVAL, "it is given twice, expected once");
    CVD_TRY(copy_place(&input->place, &sent->place, err));
    input->raw_bytes = sent->raw_bytes;
    if (strcmp(sent->datatype, "BYTES") == 0)
        return take_files(header, max_batch, sent, input, err);
    const cvd_port *listed = &header->model->graph->inputs[input->port];
    const cvd_port sized =
        header->sizes ? cvd_port_resized(listed, &header->sizes[input->port]) : *listed;
    const cvd_port *port = &sized;
    const bool takes_pixels = cvd_type_holds_pixels(port->type);
    if (!cvd_type_find(sent->datatype, &input->type) ||
        (takes_pixels ? !cvd_type_holds_pixels(input->type) : input->type != port->type))
        return cvd_fail(err, CVD_EINVAL, "`datatype` is \"%.100s\", expected %s", sent->datatype,
                        takes_pixels ? "FP32, FP16, UINT8 or BYTES"
                                     : cvd_type_of(port->type)->name);
    if (cvd_input_check_layout(port, &sent->shape, input, err))
        return header->sizes ? refuse_layout(header->model, sent, input, err) : err->status;
    CVD_TRY(set_rows(header, max_batch, rows_of(&sent->shape, cvd_port_shape(port)), err));
    input->elements = header->rows * cvd_shape_elements(&port->shape);
    CVD_TRY(check_pixel_rule(port, input, err));
    return take_elements(sent, input, err);
}

static cvd_status take_inputs(cvd_call_header *header, const cvd_call_descriptor *call,
                              int max_batch, cvd_error *err)
{
    const cvd_graph *graph = header->model->graph;
    for (int i = 0; i < call->input_count; i++) {
        const cvd_input_descriptor *sent = &call->inputs[i];
        cvd_sent_input *input = &header->inputs[header->input_count++];
        CVD_TRY(cvd_find_port(sent->name, "input", graph->inputs, graph->input_count, &input->port,
                              err));
        if (take_input(header, max_batch, sent, input, err))
            return cvd_wrap(err, "input \"%s\"", sent->name);
    }
    for (int port = 0; port < graph->input_count; port++) {
        bool sent = false;
        for (int i = 0; i < header->input_count; i++)
            sent |= header->inputs[i].port == port;
        if (!sent)
            return cvd_fail(err, CVD_EINVAL, "input \"%s\" is missing, expected with shape %s",
                            graph->inputs[port].name,
                            cvd_shape_format(cvd_port_shape(&graph->inputs[port])).text);
    }
    return CVD_OK;
}

static cvd_status take_output(const cvd_call_header *header, const cvd_output_descriptor *sent,
                              cvd_wanted_output *output, cvd_error *err)
{
    for (const cvd_wanted_output *earlier = header->outputs; earlier < output; earlier++)
        if (earlier->port == output->port)
            return cvd_fail(err, CVD_EINVAL, "it is asked for twice, expected once");
    if (sent->place.region && (sent->classes > 0 || sent->binary))
        return cvd_fail(err, CVD_EINVAL,
                        "shared memory excludes `classification` and `binary_data`");
    output->binary = sent->binary;
    output->classes = sent->classes;
    return copy_place(&output->place, &sent->place, err);
}

static cvd_status take_outputs(cvd_call_header *header, const cvd_call_descriptor *call,
                               cvd_error *err)
{
    const cvd_graph *graph = header->model->graph;
    const int served = cvd_served_output_count(graph);
    if (call->output_count == 0) {
        int order[CVD_MAX_PORTS];
        cvd_ports_in_order(graph->outputs, served, order);
        for (int i = 0; i < served; i++)
            header->outputs[i] =
                (cvd_wanted_output){.port = order[i], .binary = call->binary_outputs};
        header->output_count = served;
    }
    for (int i = 0; i < call->output_count; i++) {
        const cvd_output_descriptor *sent = &call->outputs[i];
        cvd_wanted_output *output = &header->outputs[header->output_count++];
        CVD_TRY(cvd_find_port(sent->name, "output", graph->outputs, served, &output->port, err));
        if (take_output(header, sent, output, err))
            return cvd_wrap(err, "output \"%s\"", sent->name);
    }
    return header->sizes ? CVD_OK : cvd_call_header_check_places(header, graph, err);
}

cvd_status cvd_call_header_fill(cvd_call_header *out, const cvd_call_descriptor *descriptor,
                                const cvd_model *model, int max_batch, cvd_error *err)
{
    out->model = model;
    /* Each list has a spare place, in which a tensor too many is found to be unknown or repeated.
     */
    out->inputs = calloc((size_t)model->graph->input_count + 1, sizeof *out->inputs);
    out->outputs = calloc((size_t)cvd_served_output_count(model->graph) + 1, sizeof *out->outputs);
    if (!out->inputs || !out->outputs || (descriptor->id && !(out->id = strdup(descriptor->id))))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    /* Clients spell "no limit" as the largest 64-bit number, which would overflow a deadline. */
    out->timeout_us = (int64_t)fmin((double)descriptor->timeout_us, 0x1p50);
    out->priority = (uint64_t)fmin((double)descriptor->priority, 0x1p53);
    CVD_TRY(cvd_header_choose_shape(out, descriptor, max_batch, err));
    CVD_TRY(take_inputs(out, descriptor, max_batch, err));
    return take_outputs(out, descriptor, err);
}

void cvd_call_header_free(cvd_call_header *header)
{
    for (int i = 0; i < header->input_count; i++) {
        free(header->inputs[i].place.region);
        cvd_text_free(&header->inputs[i].files);
    }
    for (int i = 0; i < header->output_count; i++)
        free(header->outputs[i].place.region);
    free(header->sizes);
    free(header->id);
    free(header->inputs);
    free(header->outputs);
    *header = (cvd_call_header){0};
}
