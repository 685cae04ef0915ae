#include "server/kserve/request_header.h"

#include "server/kserve/json_fields.h"

#include <math.h>

/* A model has fewer ports than this, so a longer list is refused for what is in this part of it. */
enum { MOST_TENSORS = CVD_MAX_PORTS + 1 };

/* The name is checked first, so that the other errors can say which tensor they are about. */
static cvd_status read_name(const cJSON *tensor, const char *role, const cvd_port *ports, int count,
                            const char **out, cvd_error *err)
{
    const cJSON *name;
    if (cvd_field_required(tensor, "name", CVD_A_STRING, &name, err)) {
        cvd_wrap(err, "an %s", role);
        return CVD_EINVAL;
    }
    *out = name->valuestring;
    return cvd_find_port(*out, role, ports, count, &(int){0}, err);
}

static cvd_status read_parameters(const cJSON *tensor, const cJSON **out, cvd_shared_place *place,
                                  cvd_error *err)
{
    const cJSON *region, *size, *offset;
    CVD_TRY(cvd_field_optional(tensor, "parameters", CVD_AN_OBJECT, out, err));
    CVD_TRY(cvd_field_optional(*out, "shared_memory_region", CVD_A_STRING, &region, err));
    if (!region)
        return CVD_OK;
    CVD_TRY(cvd_field_required(*out, "shared_memory_byte_size", CVD_A_COUNT, &size, err));
    CVD_TRY(cvd_field_optional(*out, "shared_memory_offset", CVD_A_COUNT, &offset, err));
    *place =
        (cvd_shared_place){region->valuestring, cvd_field_count(offset), cvd_field_count(size)};
    return CVD_OK;
}

static cvd_status read_input(const cvd_json_stream *stream, const cJSON *tensor,
                             cvd_input_descriptor *input, cvd_error *err)
{
    const cJSON *parameters, *data, *size, *datatype, *dims;
    CVD_TRY(read_parameters(tensor, &parameters, &input->place, err));
    CVD_TRY(cvd_field_optional(tensor, "data", CVD_AN_ARRAY, &data, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data_size", CVD_A_COUNT, &size, err));
    CVD_TRY(cvd_field_required(tensor, "datatype", CVD_A_STRING, &datatype, err));
    CVD_TRY(cvd_field_required(tensor, "shape", CVD_A_SHAPE, &dims, err));
    input->datatype = datatype->valuestring;
    for (const cJSON *dim = dims->child; dim; dim = dim->next)
        input->shape.dims[input->shape.rank++] = cvd_field_count(dim);
    input->has_contents = data != NULL;
    if (data)
        input->contents = cvd_json_stream_array(stream, data->child->valueint);
    input->is_raw = size != NULL;
    input->raw_bytes = cvd_field_count(size);
    return CVD_OK;
}

static cvd_status read_output(const cJSON *tensor, bool binary_by_default,
                              cvd_output_descriptor *output, cvd_error *err)
{
    const cJSON *parameters, *binary, *classes;
    CVD_TRY(read_parameters(tensor, &parameters, &output->place, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data", CVD_A_FLAG, &binary, err));
    CVD_TRY(cvd_field_optional(parameters, "classification", CVD_A_COUNT, &classes, err));
    output->binary = binary ? cJSON_IsTrue(binary) : binary_by_default && !output->place.region;
    output->classes = cvd_field_count(classes);
    return CVD_OK;
}

static cvd_status read_options(const cJSON *root, cvd_call_descriptor *call, cvd_error *err)
{
    const cJSON *id, *parameters, *timeout, *priority, *binary;
    CVD_TRY(cvd_field_optional(root, "id", CVD_A_STRING, &id, err));
    CVD_TRY(cvd_field_optional(root, "parameters", CVD_AN_OBJECT, &parameters, err));
    CVD_TRY(cvd_field_optional(parameters, "timeout", CVD_A_LONG_COUNT, &timeout, err));
    CVD_TRY(cvd_field_optional(parameters, "priority", CVD_A_LONG_COUNT, &priority, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data_output", CVD_A_FLAG, &binary, err));
    call->id = cJSON_GetStringValue(id);
    call->timeout_us = timeout ? (uint64_t)fmin(timeout->valuedouble, 0x1p63) : 0;
    call->priority = priority ? (uint64_t)fmin(priority->valuedouble, 0x1p63) : 0;
    call->binary_outputs = cJSON_IsTrue(binary);
    return CVD_OK;
}

static cvd_status read_request(const cvd_json_stream *stream, const cJSON *root,
                               const cvd_graph *graph, cvd_descriptor_reader *take, void *context,
                               cvd_error *err)
{
    cvd_input_descriptor inputs[MOST_TENSORS];
    cvd_output_descriptor outputs[MOST_TENSORS];
    cvd_call_descriptor call = {.inputs = inputs, .outputs = outputs};
    const cJSON *list;
    CVD_TRY(read_options(root, &call, err));
    CVD_TRY(cvd_field_required(root, "inputs", CVD_AN_OBJECT_LIST, &list, err));
    for (const cJSON *at = list->child; at && call.input_count < MOST_TENSORS; at = at->next) {
        cvd_input_descriptor *input = &inputs[call.input_count++];
        *input = (cvd_input_descriptor){0};
        CVD_TRY(read_name(at, "input", graph->inputs, graph->input_count, &input->name, err));
        if (read_input(stream, at, input, err))
            return cvd_wrap(err, "input \"%s\"", input->name);
    }
    CVD_TRY(cvd_field_optional(root, "outputs", CVD_AN_OBJECT_LIST, &list, err));
    for (const cJSON *at = list ? list->child : NULL; at && call.output_count < MOST_TENSORS;
         at = at->next) {
        cvd_output_descriptor *output = &outputs[call.output_count++];
        *output = (cvd_output_descriptor){0};
        CVD_TRY(read_name(at, "output", graph->outputs, cvd_served_output_count(graph),
                          &output->name, err));
        if (read_output(at, call.binary_outputs, output, err))
            return cvd_wrap(err, "output \"%s\"", output->name);
    }
    return take(context, &call, err);
}

cvd_status cvd_request_header_parse(const cvd_json_stream *stream, const cvd_graph *graph,
                                    cvd_descriptor_reader *take, void *context, cvd_error *err)
{
    const cvd_text *text = cvd_json_stream_envelope(stream);
    const char *stop = NULL;
    cJSON *root = cJSON_ParseWithLengthOpts(text->data, text->length, &stop, false);
    if (!root) /* the stream leaves little to fail on: half a surrogate pair, a very long number */
        return cvd_fail(err, CVD_EINVAL, "JSON: cannot read the value at %.24s", stop ? stop : "");
    const cvd_status status = read_request(stream, root, graph, take, context, err);
    cJSON_Delete(root);
    return status;
}
