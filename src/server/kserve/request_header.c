#include "server/kserve/request_header.h"

#include "server/kserve/json_fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static cvd_status read_input(const cvd_request_header *envelope, cvd_spec_reader *reader,
                             const cJSON *tensor, cvd_sent_input *input, cvd_error *err)
{
    for (const cvd_sent_input *earlier = envelope->inputs; earlier < input; earlier++)
        if (earlier->port == input->port)
            return cvd_fail(err, CVD_EINVAL, "it is given twice, expected once");
    return cvd_spec_read_input(reader, tensor, input, err);
}

static cvd_status read_inputs(cvd_request_header *envelope, cvd_spec_reader *reader,
                              const cJSON *root, cvd_error *err)
{
    const cvd_graph *graph = reader->graph;
    const cJSON *list;
    CVD_TRY(cvd_field_required(root, "inputs", CVD_AN_OBJECT_LIST, &list, err));
    for (const cJSON *tensor = list->child; tensor; tensor = tensor->next) {
        cvd_sent_input *input = &envelope->inputs[envelope->input_count++];
        CVD_TRY(cvd_spec_find_port(tensor, "input", graph->inputs, graph->input_count, &input->port,
                                   err));
        if (read_input(envelope, reader, tensor, input, err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[input->port].name);
    }
    for (int port = 0; port < graph->input_count; port++) {
        bool sent = false;
        for (int i = 0; i < envelope->input_count; i++)
            sent |= envelope->inputs[i].port == port;
        if (!sent)
            return cvd_fail(err, CVD_EINVAL, "input \"%s\" is missing, expected with shape %s",
                            graph->inputs[port].name,
                            cvd_shape_format(cvd_port_shape(&graph->inputs[port])).text);
    }
    return CVD_OK;
}

static cvd_status read_output(const cvd_request_header *envelope, const cvd_spec_reader *reader,
                              const cJSON *tensor, cvd_wanted_output *output, cvd_error *err)
{
    for (const cvd_wanted_output *earlier = envelope->outputs; earlier < output; earlier++)
        if (earlier->port == output->port)
            return cvd_fail(err, CVD_EINVAL, "it is asked for twice, expected once");
    return cvd_spec_read_output(reader, tensor, output, err);
}

static void want_all_outputs(cvd_request_header *envelope, const cvd_graph *graph, bool binary)
{
    int order[CVD_MAX_PORTS];
    cvd_ports_in_order(graph->outputs, cvd_served_output_count(graph), order);
    for (int i = 0; i < cvd_served_output_count(graph); i++)
        envelope->outputs[i] = (cvd_wanted_output){.port = order[i], .binary = binary};
    envelope->output_count = cvd_served_output_count(graph);
}

static cvd_status read_outputs(cvd_request_header *envelope, const cvd_spec_reader *reader,
                               const cJSON *root, cvd_error *err)
{
    const cvd_graph *graph = reader->graph;
    const cJSON *parameters, *binary, *list;
    CVD_TRY(cvd_field_optional(root, "parameters", CVD_AN_OBJECT, &parameters, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data_output", CVD_A_FLAG, &binary, err));
    CVD_TRY(cvd_field_optional(root, "outputs", CVD_AN_OBJECT_LIST, &list, err));
    if (!list || !list->child) {
        want_all_outputs(envelope, graph, cJSON_IsTrue(binary));
        return CVD_OK;
    }
    for (const cJSON *tensor = list->child; tensor; tensor = tensor->next) {
        cvd_wanted_output *output = &envelope->outputs[envelope->output_count++];
        output->binary = cJSON_IsTrue(binary);
        CVD_TRY(cvd_spec_find_port(tensor, "output", graph->outputs, cvd_served_output_count(graph),
                                   &output->port, err));
        if (read_output(envelope, reader, tensor, output, err))
            return cvd_wrap(err, "output \"%s\"", graph->outputs[output->port].name);
    }
    return CVD_OK;
}

/* Clients spell "no limit" as the largest 64-bit number, so those are taken too. */
static cvd_status read_plan(cvd_request_header *envelope, const cJSON *root, cvd_error *err)
{
    const cJSON *parameters, *timeout, *priority;
    CVD_TRY(cvd_field_optional(root, "parameters", CVD_AN_OBJECT, &parameters, err));
    CVD_TRY(cvd_field_optional(parameters, "timeout", CVD_A_LONG_COUNT, &timeout, err));
    CVD_TRY(cvd_field_optional(parameters, "priority", CVD_A_LONG_COUNT, &priority, err));
    envelope->timeout_us = timeout ? (int64_t)fmin(timeout->valuedouble, 0x1p50) : 0;
    envelope->priority = priority ? (int64_t)fmin(priority->valuedouble, 0x1p53) : 0;
    return CVD_OK;
}

/* Also appends the shapes that were sent to *account, if that is given. */
static bool tensors_fit(const cJSON *list, const cvd_graph *graph, bool either_layout,
                        cvd_text *account)
{
    bool fit = true;
    for (const cJSON *tensor = list ? list->child : NULL; tensor; tensor = tensor->next) {
        cvd_sent_input input = {0};
        cvd_shape sent = {0};
        if (!cvd_spec_states_shape(tensor, graph, &input, &sent))
            continue;
        const cvd_port *port = &graph->inputs[input.port];
        fit &= cvd_spec_fits(port, &sent, &input) && (either_layout || !input.channels_last);
        if (account)
            cvd_text_printf(account, "input \"%s\" has `shape` %s, ", port->name,
                            cvd_shape_format(&sent).text);
    }
    return fit;
}

static cvd_status choose_shape(cvd_request_header *envelope, const cJSON *root, cvd_error *err)
{
    const cvd_model *first = envelope->model;
    if (!first->next_shape)
        return CVD_OK;
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(root, "inputs");
    for (int either_layout = 0; either_layout <= 1; either_layout++) {
        for (const cvd_model *model = first; model; model = model->next_shape) {
            if (tensors_fit(list, model->graph, either_layout, NULL)) {
                envelope->model = model;
                return CVD_OK;
            }
        }
    }
    cvd_text message = {0};
    tensors_fit(list, first->graph, false, &message);
    cvd_text_printf(&message, "expected a batch of ");
    cvd_model_list_shapes(first, &message);
    cvd_error_set(err, CVD_EINVAL, "%s (--input-shape)", message.data ? message.data : "");
    cvd_text_free(&message);
    return CVD_EINVAL;
}

static cvd_status read_request(cvd_request_header *envelope, cvd_spec_reader *reader,
                               const cJSON *root, cvd_error *err)
{
    const cJSON *id;
    CVD_TRY(choose_shape(envelope, root, err));
    reader->graph = envelope->model->graph;
    CVD_TRY(cvd_field_optional(root, "id", CVD_A_STRING, &id, err));
    envelope->id = id ? strdup(id->valuestring) : NULL;
    if (id && !envelope->id)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    CVD_TRY(read_plan(envelope, root, err));
    CVD_TRY(read_inputs(envelope, reader, root, err));
    envelope->rows = reader->rows;
    return read_outputs(envelope, reader, root, err);
}

/* Each list has one spare place, in which a tensor too many is found to be unknown or repeated. */
static cvd_status allocate_lists(cvd_request_header *envelope, const cvd_model *model,
                                 cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    envelope->model = model;
    envelope->inputs = calloc((size_t)graph->input_count + 1, sizeof *envelope->inputs);
    envelope->outputs =
        calloc((size_t)cvd_served_output_count(graph) + 1, sizeof *envelope->outputs);
    if (!envelope->inputs || !envelope->outputs)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return CVD_OK;
}

cvd_status cvd_request_header_parse(cvd_request_header *out, const cvd_json_stream *scanner,
                                    const cvd_model *model, int max_batch, cvd_error *err)
{
    CVD_TRY(allocate_lists(out, model, err));
    const cvd_text *text = cvd_json_stream_envelope(scanner);
    const char *stop = NULL;
    cJSON *root = cJSON_ParseWithLengthOpts(text->data, text->length, &stop, false);
    if (!root) /* the scanner leaves little to fail on: half a surrogate pair, a very long number */
        return cvd_fail(err, CVD_EINVAL, "JSON: cannot read the value at %.24s", stop ? stop : "");
    cvd_spec_reader reader = {.scanner = scanner, .max_batch = max_batch};
    const cvd_status status = read_request(out, &reader, root, err);
    cJSON_Delete(root);
    return status;
}

cvd_status cvd_request_header_assume(cvd_request_header *out, const cvd_model *model,
                                     cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    if (graph->input_count != 1)
        return cvd_fail(err, CVD_EINVAL,
                        "Inference-Header-Content-Length is 0, which suits a model with one input; "
                        "this one has %d",
                        graph->input_count);
    CVD_TRY(allocate_lists(out, model, err));
    out->rows = 1;
    out->input_count = 1;
    out->inputs[0] = (cvd_sent_input){.type = cvd_input_type(&graph->inputs[0]),
                                      .elements = cvd_shape_elements(&graph->inputs[0].shape)};
    want_all_outputs(out, graph, true);
    return CVD_OK;
}

void cvd_request_header_free(cvd_request_header *envelope)
{
    for (int i = 0; i < envelope->input_count; i++) {
        free(envelope->inputs[i].place.region);
        cvd_text_free(&envelope->inputs[i].files);
    }
    for (int i = 0; i < envelope->output_count; i++)
        free(envelope->outputs[i].place.region);
    free(envelope->id);
    free(envelope->inputs);
    free(envelope->outputs);
    *envelope = (cvd_request_header){0};
}
