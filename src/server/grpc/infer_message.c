#include "server/grpc/infer_message.h"

#include "base/arith.h"
#include "server/core/limits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A model has fewer ports than this, so a longer list is refused for what is in this part of it. */
enum { MOST_TENSORS = CVD_MAX_PORTS + 1 };

/* The fields of InferTensorContents, and those of InferParameter. */
enum { BOOLS = 1, INTS, INT64S, UINTS, UINT64S, FP32S, FP64S, STRINGS };
enum { INT64_PARAM = 2, STRING_PARAM = 3, UINT64_PARAM = 5 };

static const char *const contents_names[] = {
    [BOOLS] = "bool",     [INTS] = "int",   [INT64S] = "int64", [UINTS] = "uint",
    [UINT64S] = "uint64", [FP32S] = "fp32", [FP64S] = "fp64",   [STRINGS] = "bytes"};

typedef struct {
    char *strings; /* the room that is left for them */
    size_t string_bytes;
    int64_t elements; /* that may still be kept */
    bool malformed;
    cvd_error *err;
} parser;

static cvd_status take_string(parser *p, cvd_proto_span span, const char *what, char **out)
{
    *out = p->strings;
    if (span.size == 0) { /* all empty ones share the last byte */
        *out += p->string_bytes;
        return CVD_OK;
    }
    CVD_TRY(cvd_proto_copy_string(p->strings, p->string_bytes, span, what, p->err));
    p->strings += span.size + 1;
    p->string_bytes -= span.size + 1;
    return CVD_OK;
}

static cvd_status find_string(parser *p, cvd_proto_span message, uint32_t key, const char *what,
                              const char **out)
{
    char *copy;
    CVD_TRY(take_string(p, cvd_proto_find(message, key, &p->malformed).bytes, what, &copy));
    *out = copy;
    return CVD_OK;
}

/* The value of a parameter in that map, which has no key if there is no such parameter. */
static cvd_proto_field find_parameter(parser *p, cvd_proto_span message, uint32_t map,
                                      const char *name)
{
    cvd_proto_field found = {0};
    for (cvd_proto_field entry; cvd_proto_next(&message, &entry, &p->malformed);) {
        if (entry.key != map ||
            !cvd_proto_equals(cvd_proto_find(entry.bytes, CVD_BYTES_KEY(1), &p->malformed).bytes,
                              name))
            continue;
        cvd_proto_span choices = cvd_proto_find(entry.bytes, CVD_BYTES_KEY(2), &p->malformed).bytes;
        for (cvd_proto_field choice; cvd_proto_next(&choices, &choice, &p->malformed);)
            found = choice;
    }
    return found;
}

static cvd_status read_count(parser *p, cvd_proto_span message, uint32_t map, const char *name,
                             uint64_t *out)
{
    const cvd_proto_field field = find_parameter(p, message, map, name);
    *out = field.value;
    if (!field.key || field.key == CVD_VARINT_KEY(UINT64_PARAM) ||
        (field.key == CVD_VARINT_KEY(INT64_PARAM) && field.value <= INT64_MAX))
        return CVD_OK;
    return cvd_fail(p->err, CVD_EINVAL, "`%s` is not an int64_param or a uint64_param of 0 or more",
                    name);
}

/* The limit is JSON's, and lets sizes be added without overflow. */
static cvd_status read_size(parser *p, cvd_proto_span message, uint32_t map, const char *name,
                            int64_t *out)
{
    uint64_t count;
    CVD_TRY(read_count(p, message, map, name, &count));
    if (count > UINT64_C(1) << 53)
        return cvd_fail(p->err, CVD_EINVAL, "`%s` is %" PRIu64 ", expected at most 2^53", name,
                        count);
    *out = (int64_t)count;
    return CVD_OK;
}

static cvd_status read_place(parser *p, cvd_proto_span tensor, uint32_t map, cvd_shared_place *out)
{
    const cvd_proto_field region = find_parameter(p, tensor, map, "shared_memory_region");
    if (!region.key)
        return CVD_OK;
    if (region.key != CVD_BYTES_KEY(STRING_PARAM))
        return cvd_fail(p->err, CVD_EINVAL, "`shared_memory_region` is not a string_param");
    if (!find_parameter(p, tensor, map, "shared_memory_byte_size").key)
        return cvd_fail(p->err, CVD_EINVAL, "`shared_memory_byte_size` is missing");
    CVD_TRY(take_string(p, region.bytes, "`shared_memory_region`", &out->region));
    CVD_TRY(read_size(p, tensor, map, "shared_memory_byte_size", &out->bytes));
    return read_size(p, tensor, map, "shared_memory_offset", &out->offset_bytes);
}

static cvd_status add_axis(parser *p, cvd_shape *shape, uint64_t size)
{
    if (shape->rank == CVD_MAX_RANK || size > UINT64_C(1) << 53)
        return cvd_fail(p->err, CVD_EINVAL, "`shape` is not a list of up to %d sizes of 0 or more",
                        CVD_MAX_RANK);
    shape->dims[shape->rank++] = (int64_t)size;
    return CVD_OK;
}

/* Like every list of numbers, it may come packed or one by one. */
static cvd_status read_shape(parser *p, cvd_proto_span tensor, cvd_shape *out)
{
    for (cvd_proto_field field; cvd_proto_next(&tensor, &field, &p->malformed);) {
        if (field.key == CVD_VARINT_KEY(3))
            CVD_TRY(add_axis(p, out, field.value));
        if (field.key != CVD_BYTES_KEY(3))
            continue;
        for (uint64_t size; cvd_proto_take_varint(&field.bytes, &size, &p->malformed);)
            CVD_TRY(add_axis(p, out, size));
        p->malformed |= field.bytes.size > 0;
    }
    return CVD_OK;
}

static void keep(parser *p, cvd_tensor_contents *contents, cvd_text *elements, const void *bytes,
                 size_t count, size_t width)
{
    contents->count += (int64_t)count;
    p->elements -= (int64_t)count;
    if (p->elements >= 0)
        cvd_text_append(elements, bytes, count * width);
}

static void keep_integer(parser *p, uint32_t kind, uint64_t bits, cvd_tensor_contents *contents,
                         cvd_text *elements)
{
    const int64_t value = kind == BOOLS ? bits != 0 : kind == INTS ? (int32_t)bits : (int64_t)bits;
    keep(p, contents, elements, &value, 1, sizeof value);
}

static void take_elements(parser *p, cvd_proto_field field, cvd_tensor_contents *contents,
                          cvd_text *elements)
{
    const uint32_t kind = field.key >> 3, type = field.key & 7;
    if (kind == STRINGS && type == CVD_WIRE_BYTES) {
        cvd_text_append(elements, &(uint32_t){(uint32_t)field.bytes.size}, sizeof(uint32_t));
        cvd_text_append(elements, field.bytes.data, field.bytes.size);
        contents->string_count = ++contents->count;
    } else if (kind == FP32S && type == CVD_WIRE_BYTES) {
        keep(p, contents, elements, field.bytes.data, field.bytes.size / sizeof(float),
             sizeof(float));
        p->malformed |= field.bytes.size % sizeof(float) != 0;
    } else if (kind == FP32S && type == CVD_WIRE_FIXED32) {
        keep(p, contents, elements, &field.value, 1, sizeof(float));
    } else if (kind < FP32S && type == CVD_WIRE_VARINT) {
        keep_integer(p, kind, field.value, contents, elements);
    } else if (kind < FP32S && type == CVD_WIRE_BYTES) {
        for (uint64_t bits; cvd_proto_take_varint(&field.bytes, &bits, &p->malformed);)
            keep_integer(p, kind, bits, contents, elements);
        p->malformed |= field.bytes.size > 0;
    } else {
        p->malformed = true;
    }
}

/* The field in which that type's elements belong; 0 for a type that the call will refuse. */
static uint32_t contents_field(const char *datatype)
{
    cvd_type type;
    if (!cvd_type_find(datatype, &type))
        return strcmp(datatype, "BYTES") == 0 ? STRINGS : 0;
    return !cvd_type_is_integer(type)     ? FP32S
           : type == CVD_TYPE_BOOL        ? BOOLS
           : type == CVD_TYPE_INT64       ? INT64S
           : cvd_type_of(type)->least < 0 ? INTS
                                          : UINTS;
}

static cvd_status read_contents(parser *p, cvd_proto_span tensor, cvd_input_descriptor *input,
                                cvd_text *elements)
{
    const uint32_t kind = contents_field(input->datatype);
    cvd_tensor_contents *contents = &input->contents;
    for (cvd_proto_field part; kind && cvd_proto_next(&tensor, &part, &p->malformed);) {
        for (cvd_proto_field field;
             part.key == CVD_KEY_CONTENTS && cvd_proto_next(&part.bytes, &field, &p->malformed);) {
            if (field.key >> 3 == kind)
                take_elements(p, field, contents, elements);
            else if (field.key >> 3 <= STRINGS)
                return cvd_fail(
                    p->err, CVD_EINVAL, "it has `%s_contents`, expected `%s_contents` for %s",
                    contents_names[field.key >> 3], contents_names[kind], input->datatype);
        }
    }
    if (elements->failed)
        return cvd_fail(p->err, CVD_ENOMEM, "out of host memory");
    contents->nesting = (cvd_shape){1, {contents->count}};
    if (kind == STRINGS) {
        contents->strings = elements->data;
        contents->string_bytes = elements->length;
    } else if (p->elements >= 0 && kind == FP32S) {
        contents->numbers = (const float *)elements->data;
    } else if (p->elements >= 0) {
        contents->integers = (const int64_t *)elements->data;
    }
    return CVD_OK;
}

/* It is 0 for a type or a shape that the call will refuse. */
static int64_t size_of(const cvd_input_descriptor *input)
{
    cvd_type type;
    int64_t bytes = cvd_type_find(input->datatype, &type) ? (int64_t)cvd_type_bytes(type) : 0;
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (!cvd_checked_mul(bytes, input->shape.dims[axis], &bytes))
            return 0;
    return bytes;
}

static cvd_status read_input(parser *p, cvd_proto_span tensor, bool raw,
                             cvd_input_descriptor *input, cvd_text *elements)
{
    CVD_TRY(find_string(p, tensor, CVD_KEY_DATATYPE, "`datatype`", &input->datatype));
    CVD_TRY(read_shape(p, tensor, &input->shape));
    CVD_TRY(read_place(p, tensor, CVD_BYTES_KEY(4), &input->place));
    CVD_TRY(read_contents(p, tensor, input, elements));
    const bool has_elements = input->contents.count > 0, in_message = !input->place.region;
    if (raw && has_elements)
        return cvd_fail(p->err, CVD_EINVAL,
                        "it has `contents`, which cannot be mixed with `raw_input_contents`");
    if (in_message && !raw && !has_elements && size_of(input) > 0)
        return cvd_fail(p->err, CVD_EINVAL,
                        "it has neither `contents` nor `raw_input_contents`, expected one of them");
    input->is_raw = in_message && raw;
    input->has_contents = has_elements || (in_message && !raw);
    input->raw_bytes = input->is_raw ? size_of(input) : 0;
    return CVD_OK;
}

static cvd_status read_output(parser *p, cvd_proto_span tensor, cvd_output_descriptor *output)
{
    CVD_TRY(read_place(p, tensor, CVD_BYTES_KEY(2), &output->place));
    output->binary = !output->place.region;
    return read_size(p, tensor, CVD_BYTES_KEY(2), "classification", &output->classes);
}

/* Only its raw contents tell how long a tensor of files is. */
static void measure_files(cvd_infer_message *message, cvd_proto_span fields)
{
    cvd_input_descriptor *input = message->inputs, *end = input + message->call.input_count;
    for (cvd_proto_field field; cvd_proto_next(&fields, &field, &(bool){false});) {
        if (field.key != CVD_KEY_RAW_INPUT)
            continue;
        while (input < end && !input->is_raw)
            input++;
        if (input >= end)
            return;
        if (strcmp(input->datatype, "BYTES") == 0)
            input->raw_bytes = (int64_t)field.bytes.size;
        input++;
    }
}

static cvd_status read_fields(parser *p, cvd_proto_span fields, bool raw, cvd_infer_message *out)
{
    cvd_call_descriptor *call = &out->call;
    CVD_TRY(find_string(p, fields, CVD_KEY_ID, "`id`", &call->id));
    CVD_TRY(read_count(p, fields, CVD_KEY_PARAMETER, "timeout", &call->timeout_us));
    CVD_TRY(read_count(p, fields, CVD_KEY_PARAMETER, "priority", &call->priority));
    for (cvd_proto_field field; cvd_proto_next(&fields, &field, &p->malformed);) {
        if (field.key == CVD_KEY_INPUT && call->input_count < MOST_TENSORS) {
            const int i = call->input_count++;
            CVD_TRY(find_string(p, field.bytes, CVD_BYTES_KEY(1), "an input's name",
                                &out->inputs[i].name));
            if (read_input(p, field.bytes, raw, &out->inputs[i], &out->elements[i]))
                return cvd_wrap(p->err, "input \"%.100s\"", out->inputs[i].name);
        } else if (field.key == CVD_KEY_OUTPUT && call->output_count < MOST_TENSORS) {
            cvd_output_descriptor *output = &out->outputs[call->output_count++];
            CVD_TRY(
                find_string(p, field.bytes, CVD_BYTES_KEY(1), "an output's name", &output->name));
            if (read_output(p, field.bytes, output))
                return cvd_wrap(p->err, "output \"%.100s\"", output->name);
        }
    }
    return CVD_OK;
}

cvd_status cvd_infer_message_parse(cvd_infer_message *out, cvd_proto_span fields,
                                   bool raw_elsewhere, int64_t most_elements, cvd_error *err)
{
    parser p = {.elements = most_elements, .err = err};
    int64_t inputs = 1, outputs = 1;
    bool raw = raw_elsewhere;
    cvd_proto_span rest = fields;
    for (cvd_proto_field field; cvd_proto_next(&rest, &field, &p.malformed);) {
        inputs = cvd_min(inputs + (field.key == CVD_KEY_INPUT), MOST_TENSORS);
        outputs = cvd_min(outputs + (field.key == CVD_KEY_OUTPUT), MOST_TENSORS);
        raw |= field.key == CVD_KEY_RAW_INPUT;
    }
    /* A string has at least two bytes before it in the message, which makes room for its NUL. */
    p.string_bytes = (size_t)cvd_min((int64_t)fields.size, CVD_MAX_ENVELOPE_BYTES);
    p.strings = out->strings = calloc(p.string_bytes + 1, 1);
    out->call.inputs = out->inputs = calloc((size_t)inputs, sizeof *out->inputs);
    out->call.outputs = out->outputs = calloc((size_t)outputs, sizeof *out->outputs);
    out->elements = calloc((size_t)inputs, sizeof *out->elements);
    out->call.binary_outputs = true;
    if (!out->strings || !out->inputs || !out->outputs || !out->elements)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const cvd_status status = read_fields(&p, fields, raw, out);
    measure_files(out, fields);
    if (p.malformed)
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    return status;
}

void cvd_infer_message_free(cvd_infer_message *message)
{
    for (int i = 0; i < message->call.input_count; i++)
        cvd_text_free(&message->elements[i]);
    free(message->elements);
    free(message->inputs);
    free(message->outputs);
    free(message->strings);
    *message = (cvd_infer_message){0};
}

uint64_t cvd_infer_message_timeout_us(cvd_proto_span fields)
{
    cvd_error unused;
    parser p = {.err = &unused};
    uint64_t us;
    return read_count(&p, fields, CVD_KEY_PARAMETER, "timeout", &us) ? 0 : us;
}
