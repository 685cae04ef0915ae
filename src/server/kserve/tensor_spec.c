#include "server/kserve/tensor_spec.h"

#include "base/arith.h"
#include "graph/model.h"
#include "server/core/limits.h"
#include "server/kserve/json_fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const datatype_names[] = {
    [CVD_F32] = "FP32", [CVD_F16] = "FP16", [CVD_U8] = "UINT8"};

const char *cvd_datatype_name(cvd_dtype type)
{
    return datatype_names[type];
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
    *place = (cvd_shared_place){.region = strdup(region->valuestring),
                                .offset_bytes = offset ? (int64_t)offset->valuedouble : 0,
                                .bytes = (int64_t)size->valuedouble};
    return place->region ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of host memory");
}

cvd_status cvd_spec_find_port(const cJSON *tensor, const char *role, const cvd_port *ports,
                              int count, int *out, cvd_error *err)
{
    const cJSON *name;
    if (cvd_field_required(tensor, "name", CVD_A_STRING, &name, err)) {
        cvd_wrap(err, "an %s", role);
        return CVD_EINVAL;
    }
    for (*out = 0; *out < count; ++*out)
        if (strcmp(ports[*out].name, name->valuestring) == 0)
            return CVD_OK;
    cvd_text names = {0};
    for (int i = 0; i < count; i++)
        cvd_text_printf(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    cvd_error_set(err, CVD_EINVAL, "there is no %s %s; the model has %s", role,
                  cvd_field_quote(name).text, names.data ? names.data : "none");
    cvd_text_free(&names);
    return CVD_EINVAL;
}

static cvd_status read_datatype(const cJSON *tensor, cvd_dtype *out, cvd_error *err)
{
    const cJSON *name;
    CVD_TRY(cvd_field_required(tensor, "datatype", CVD_A_STRING, &name, err));
    for (size_t type = 0; type < CVD_COUNT(datatype_names); type++) {
        *out = (cvd_dtype)type;
        if (strcmp(name->valuestring, datatype_names[type]) == 0)
            return CVD_OK;
    }
    return cvd_fail(err, CVD_EINVAL, "`datatype` is %s, expected FP32, FP16, UINT8 or BYTES",
                    cvd_field_quote(name).text);
}

static bool shape_fits(const cvd_shape *sent, cvd_shape declared)
{
    for (int axis = 0; axis < declared.rank; axis++)
        if (declared.dims[axis] == CVD_BATCH)
            declared.dims[axis] = sent->dims[axis];
    return cvd_shape_equal(sent, &declared);
}

/* Of a shape that fits. */
static int64_t rows_of(const cvd_shape *sent, const cvd_shape *declared)
{
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] == CVD_BATCH)
            return sent->dims[axis];
    return 1;
}

static cvd_shape with_channels_last(const cvd_shape *shape)
{
    const int64_t *dims = shape->dims;
    return (cvd_shape){4, {dims[0], dims[2], dims[3], dims[1]}};
}

static bool may_be_pixels(const cvd_port *port, const cvd_sent_input *input)
{
    return input->type == CVD_U8 && port->shape.rank == 4 && !port->declared.reshaped;
}

bool cvd_spec_fits(const cvd_port *port, const cvd_shape *sent, cvd_sent_input *input)
{
    const bool as_declared = shape_fits(sent, *cvd_port_shape(port));
    input->channels_last = !as_declared && may_be_pixels(port, input) &&
                           shape_fits(sent, with_channels_last(&port->shape));
    return as_declared || input->channels_last;
}

static cvd_status check_layout(const cvd_port *port, const cvd_shape *sent, cvd_sent_input *input,
                               cvd_error *err)
{
    if (cvd_spec_fits(port, sent, input))
        return CVD_OK;
    const cvd_shape pixels = with_channels_last(&port->shape);
    const bool either = may_be_pixels(port, input);
    return cvd_fail(err, CVD_EINVAL, "`shape` is %s, expected %s%s%s", cvd_shape_format(sent).text,
                    cvd_shape_format(cvd_port_shape(port)).text, either ? " or " : "",
                    either ? cvd_shape_format(&pixels).text : "");
}

static cvd_status read_dims(const cJSON *tensor, cvd_shape *sent, cvd_error *err)
{
    const cJSON *dims;
    CVD_TRY(cvd_field_required(tensor, "shape", CVD_A_SHAPE, &dims, err));
    for (const cJSON *dim = dims->child; dim; dim = dim->next)
        sent->dims[sent->rank++] = (int64_t)dim->valuedouble;
    return CVD_OK;
}

static cvd_status set_rows(cvd_spec_reader *reader, int64_t rows, cvd_error *err)
{
    if (rows < 1 || rows > reader->max_batch)
        return cvd_fail(err, CVD_EINVAL,
                        "the batch size is %" PRId64 ", expected 1 to %d (--max-batch)", rows,
                        reader->max_batch);
    if (reader->rows && reader->rows != rows)
        return cvd_fail(err, CVD_EINVAL,
                        "the batch size is %" PRId64 ", expected %d as in the inputs before it",
                        rows, reader->rows);
    reader->rows = (int)rows;
    return CVD_OK;
}

static cvd_status read_shape(cvd_spec_reader *reader, const cJSON *tensor, cvd_sent_input *input,
                             cvd_shape *sent, cvd_error *err)
{
    CVD_TRY(read_dims(tensor, sent, err));
    const cvd_port *port = &reader->graph->inputs[input->port];
    CVD_TRY(check_layout(port, sent, input, err));
    CVD_TRY(set_rows(reader, rows_of(sent, cvd_port_shape(port)), err));
    input->elements = reader->rows * cvd_shape_elements(&port->shape);
    return CVD_OK;
}

/* Whether the nesting is the shape with some neighbouring axes merged. Their products are equal. */
static bool nesting_fits(const cvd_shape *nesting, const cvd_shape *shape)
{
    int64_t nested = 1, outer = 1;
    for (int level = 0, axis = 0; level < nesting->rank; level++) {
        nested *= nesting->dims[level];
        while (outer < nested && axis < shape->rank)
            outer *= shape->dims[axis++];
        if (outer != nested)
            return false;
    }
    return true;
}

static cvd_status check_range(const cvd_sent_input *input, cvd_error *err)
{
    const float half_overflow = 65520;
    for (int64_t i = 0; input->type != CVD_F32 && i < input->elements; i++) {
        const float x = input->numbers[i];
        const bool fits = input->type == CVD_U8 ? x >= 0 && x <= 255 && x == (float)(int)x
                                                : !isfinite(x) || fabsf(x) < half_overflow;
        if (!fits)
            return cvd_fail(err, CVD_EINVAL, "element %" PRId64 " of `data` is %g, expected %s", i,
                            (double)x,
                            input->type == CVD_U8 ? "a whole number from 0 to 255 for UINT8"
                                                  : "a number that fits in FP16");
    }
    return CVD_OK;
}

static cvd_status take_numbers(const cvd_data_array *array, const cvd_shape *shape,
                               cvd_sent_input *input, cvd_error *err)
{
    if (array->string_count > 0)
        return cvd_fail(err, CVD_EINVAL, "`data` has strings, expected numbers for %s",
                        datatype_names[input->type]);
    if (array->count != input->elements)
        return cvd_fail(err, CVD_EINVAL,
                        "`data` has %" PRId64 " numbers, expected %" PRId64 " for shape %s",
                        array->count, input->elements, cvd_shape_format(shape).text);
    if (!nesting_fits(&array->nesting, shape))
        return cvd_fail(err, CVD_EINVAL, "`data` is nested as %s, expected %s or a flat array",
                        cvd_shape_format(&array->nesting).text, cvd_shape_format(shape).text);
    if (!array->numbers)
        return cvd_fail(err, CVD_EINVAL, "the request has more numbers than the model takes");
    input->numbers = array->numbers;
    return check_range(input, err);
}

static cvd_status check_shared_input(const cvd_sent_input *input, bool in_body_too, cvd_error *err)
{
    if (in_body_too)
        return cvd_fail(err, CVD_EINVAL, "it is both in shared memory and in the body");
    if (input->place.bytes != cvd_sent_input_bytes(input))
        return cvd_fail(err, CVD_EINVAL,
                        "`shared_memory_byte_size` is %" PRId64 ", expected %" PRId64,
                        input->place.bytes, cvd_sent_input_bytes(input));
    return CVD_OK;
}

/* The device normalises along the second axis, whatever that axis means to the model. */
static cvd_status check_pixel_rule(const cvd_port *port, const cvd_sent_input *input,
                                   cvd_error *err)
{
    if (input->type != CVD_U8)
        return CVD_OK;
    CVD_TRY(cvd_port_check_pixels(port, err));
    const cvd_preprocessing *rule = &port->preprocessing;
    cvd_frame frame;
    if (!cvd_frame_of(&port->shape, rule, &frame) || !frame.channels_last)
        return CVD_OK;
    for (int c = 1; c < frame.channels; c++)
        if (rule->mean[c] != rule->mean[0] || rule->std[c] != rule->std[0])
            return cvd_fail(err, CVD_EINVAL,
                            "it has its channels last and a mean or std for each, "
                            "which UINT8 cannot take; send FP32, or the pixels as a file in BYTES");
    return CVD_OK;
}

/* data and size are NULL where they are absent. */
static cvd_status read_files(cvd_spec_reader *reader, const cJSON *tensor, const cJSON *data,
                             const cJSON *size, cvd_sent_input *input, cvd_error *err)
{
    const int64_t first_axis = reader->graph->inputs[input->port].shape.dims[0];
    cvd_shape sent = {0};
    CVD_TRY(read_dims(tensor, &sent, err));
    if (!shape_fits(&sent, (cvd_shape){1, {first_axis}}) &&
        !shape_fits(&sent, (cvd_shape){2, {first_axis, 1}}))
        return cvd_fail(
            err, CVD_EINVAL, "`shape` is %s, expected %s or %s for BYTES: a file for each row",
            cvd_shape_format(&sent).text, cvd_shape_format(&(cvd_shape){1, {first_axis}}).text,
            cvd_shape_format(&(cvd_shape){2, {first_axis, 1}}).text);
    CVD_TRY(set_rows(reader, reader->graph->batched ? sent.dims[0] : 1, err));
    input->file_count = sent.dims[0];
    if (!data == !size || input->place.region)
        return cvd_fail(err, CVD_EINVAL,
                        "BYTES needs one of `data` and `binary_data_size`, and no shared memory");
    const cvd_data_array array =
        data ? cvd_json_stream_array(reader->scanner, data->child->valueint) : (cvd_data_array){0};
    if (data && (array.count != input->file_count || array.string_count != array.count))
        return cvd_fail(err, CVD_EINVAL,
                        "`data` has %" PRId64 " strings in %" PRId64 " elements, expected %" PRId64
                        " strings of base64",
                        array.string_count, array.count, input->file_count);
    input->binary_file_bytes = size ? (int64_t)size->valuedouble : 0;
    if (input->binary_file_bytes + (int64_t)array.string_bytes > CVD_MAX_FILES_BYTES)
        return cvd_fail(err, CVD_EINVAL, "its files are over the limit of %d MiB",
                        CVD_MAX_FILES_BYTES >> 20);
    if (data)
        cvd_text_append(&input->files, array.strings, array.string_bytes);
    return CVD_OK;
}

cvd_status cvd_spec_read_input(cvd_spec_reader *reader, const cJSON *tensor, cvd_sent_input *input,
                               cvd_error *err)
{
    const cJSON *parameters, *data, *size;
    cvd_shape shape = {0};
    CVD_TRY(read_parameters(tensor, &parameters, &input->place, err));
    CVD_TRY(cvd_field_optional(tensor, "data", CVD_AN_ARRAY, &data, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data_size", CVD_A_COUNT, &size, err));
    const char *datatype =
        cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(tensor, "datatype"));
    if (datatype && strcmp(datatype, "BYTES") == 0)
        return read_files(reader, tensor, data, size, input, err);
    CVD_TRY(read_datatype(tensor, &input->type, err));
    CVD_TRY(read_shape(reader, tensor, input, &shape, err));
    CVD_TRY(check_pixel_rule(&reader->graph->inputs[input->port], input, err));
    if (input->place.region)
        return check_shared_input(input, data || size, err);
    if (data && !size) {
        const cvd_data_array array = cvd_json_stream_array(reader->scanner, data->child->valueint);
        return take_numbers(&array, &shape, input, err);
    }
    if (data || !size)
        return cvd_fail(err, CVD_EINVAL, "it has %s `binary_data_size`, expected one of them",
                        data ? "both `data` and" : "neither `data` nor");
    if ((int64_t)size->valuedouble != cvd_sent_input_bytes(input))
        return cvd_fail(err, CVD_EINVAL,
                        "`binary_data_size` is %.0f, expected %" PRId64 " for %s %s",
                        size->valuedouble, cvd_sent_input_bytes(input), datatype_names[input->type],
                        cvd_shape_format(&shape).text);
    return CVD_OK;
}

cvd_status cvd_spec_read_output(const cvd_spec_reader *reader, const cJSON *tensor,
                                cvd_wanted_output *output, cvd_error *err)
{
    const cJSON *parameters, *binary, *classes;
    CVD_TRY(read_parameters(tensor, &parameters, &output->place, err));
    CVD_TRY(cvd_field_optional(parameters, "binary_data", CVD_A_FLAG, &binary, err));
    CVD_TRY(cvd_field_optional(parameters, "classification", CVD_A_COUNT, &classes, err));
    if (binary)
        output->binary = cJSON_IsTrue(binary);
    if (classes)
        output->classes = (int64_t)classes->valuedouble;
    if (!output->place.region)
        return CVD_OK;
    if (output->classes > 0 || cJSON_IsTrue(binary))
        return cvd_fail(err, CVD_EINVAL,
                        "shared memory excludes `classification` and `binary_data`");
    output->binary = false;
    const int64_t bytes = cvd_output_bytes(&reader->graph->outputs[output->port], reader->rows);
    if (output->place.bytes < bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "`shared_memory_byte_size` is %" PRId64 ", expected at least %" PRId64,
                        output->place.bytes, bytes);
    return CVD_OK;
}

bool cvd_spec_states_shape(const cJSON *tensor, const cvd_graph *graph, cvd_sent_input *input,
                           cvd_shape *sent)
{
    cvd_error unused;
    return cJSON_IsObject(tensor) &&
           !cvd_spec_find_port(tensor, "input", graph->inputs, graph->input_count, &input->port,
                               &unused) &&
           !read_datatype(tensor, &input->type, &unused) && !read_dims(tensor, sent, &unused);
}
