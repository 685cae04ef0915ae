/* A file's tensors as constants, which borrow their elements from it. */
#include "formats/onnx/file.h"

#include "base/arith.h"

enum { EXTERNAL_LOCATION = 1 };

cvd_onnx_type cvd_onnx_type_of(int64_t data_type)
{
    static const cvd_onnx_type types[] = {
        {.name = "UNDEFINED"},
        {"FLOAT", true, CVD_TYPE_FLOAT, CVD_HOST_F32},
        {"UINT8", true, CVD_TYPE_UINT8, CVD_HOST_U8},
        {"INT8", true, CVD_TYPE_INT8, CVD_HOST_I8},
        {"UINT16", true, CVD_TYPE_UINT16, CVD_HOST_U16},
        {"INT16", true, CVD_TYPE_INT16, CVD_HOST_I16},
        {"INT32", true, CVD_TYPE_INT32, CVD_HOST_I32},
        {"INT64", true, CVD_TYPE_INT64, CVD_HOST_I64},
        {.name = "STRING"},
        {"BOOL", true, CVD_TYPE_BOOL, CVD_HOST_U8},
        {"FLOAT16", true, CVD_TYPE_FLOAT16, CVD_HOST_F16},
        {"DOUBLE", true, CVD_TYPE_FLOAT, CVD_HOST_F64},
        {"UINT32", true, CVD_TYPE_UINT32, CVD_HOST_U32},
        {.name = "UINT64"},
        {.name = "COMPLEX64"},
        {.name = "COMPLEX128"},
        {"BFLOAT16", true, CVD_TYPE_FLOAT, CVD_HOST_BF16},
        {"FLOAT8E4M3FN", false, CVD_TYPE_FLOAT, CVD_HOST_E4M3},
        {.name = "FLOAT8E4M3FNUZ"},
        {.name = "FLOAT8E5M2"},
        {.name = "FLOAT8E5M2FNUZ"},
        {.name = "UINT4"},
        {.name = "INT4"},
        {.name = "FLOAT4E2M1"},
    };
    if (data_type < 0 || data_type >= (int64_t)CVD_COUNT(types))
        return (cvd_onnx_type){.name = "a newer type"};
    return types[data_type];
}

typedef struct {
    const void *data;
    size_t bytes;
    cvd_host_type type;
} stored_elements;

static void read_external(cvd_builder *b, cvd_onnx_file *file, Onnx__Tensor *tensor, size_t bytes)
{
    cvd_error err;
    if (cvd_onnx_read_external(file, tensor, bytes, &err))
        (void)cvd_build_fail(b, "%.400s", err.text);
    else
        b->constant_budget += 2 * (int64_t)bytes;
}

/* Without raw data each type has a list, in which short floats are the bits in 32-bit integers. */
static stored_elements listed_elements(cvd_builder *b, const Onnx__Tensor *tensor,
                                       cvd_host_type type)
{
    const size_t count = tensor->n_int32_data;
    switch (type) {
    case CVD_HOST_F32:
        return (stored_elements){tensor->float_data, tensor->n_float_data * sizeof(float), type};
    case CVD_HOST_F64:
        return (stored_elements){tensor->double_data, tensor->n_double_data * sizeof(double), type};
    case CVD_HOST_I64:
        return (stored_elements){tensor->int64_data, tensor->n_int64_data * sizeof(int64_t), type};
    case CVD_HOST_U32:
        return (stored_elements){tensor->uint64_data, tensor->n_uint64_data * sizeof(uint64_t),
                                 CVD_HOST_I64};
    case CVD_HOST_F16:
    case CVD_HOST_BF16: {
        uint16_t *bits = cvd_builder_alloc(b, (int64_t)count, sizeof *bits);
        for (size_t i = 0; bits && i < count; i++)
            bits[i] = (uint16_t)tensor->int32_data[i];
        return (stored_elements){bits, count * sizeof *bits, type};
    }
    case CVD_HOST_E4M3: {
        uint8_t *bits = cvd_builder_alloc(b, (int64_t)count, sizeof *bits);
        for (size_t i = 0; bits && i < count; i++)
            bits[i] = (uint8_t)tensor->int32_data[i];
        return (stored_elements){bits, count, type};
    }
    default:
        return (stored_elements){tensor->int32_data, count * sizeof(int32_t), CVD_HOST_I32};
    }
}

cvd_array *cvd_onnx_constant(cvd_builder *b, cvd_onnx_file *file, Onnx__Tensor *tensor)
{
    const char *name = cvd_onnx_text(tensor->name);
    const cvd_onnx_type type = cvd_onnx_type_of(tensor->data_type);
    if (!type.supported && tensor->data_type != CVD_ONNX_E4M3)
        return cvd_build_fail(b, "tensor \"%.100s\" is %s, which is not supported%s", name,
                              type.name,
                              tensor->data_type > CVD_ONNX_E4M3 ? CVD_ONNX_USE_8_BITS : "");
    if (tensor->n_dims > CVD_MAX_RANK)
        return cvd_build_fail(b, "tensor \"%.100s\" has more than %d axes", name, CVD_MAX_RANK);
    cvd_shape shape = {.rank = (int)tensor->n_dims};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = tensor->dims[axis];
    cvd_array *constant = cvd_build_constant(b, &shape, type.raw, NULL);
    if (!constant)
        return NULL;

    const size_t count = (size_t)cvd_array_count(constant);
    b->constant_budget -=
        (int64_t)tensor->n_int32_data; /* a loop may have them copied many times */
    if (b->constant_budget < 0)
        return cvd_build_fail(b, "it makes more constants than a file of this size may");
    if (tensor->data_location == EXTERNAL_LOCATION)
        read_external(b, file, tensor, count * cvd_host_type_bytes(type.raw));
    const stored_elements elements =
        tensor->raw_data.len > 0
            ? (stored_elements){tensor->raw_data.data, tensor->raw_data.len, type.raw}
            : listed_elements(b, tensor, type.raw);
    if (b->failed || elements.bytes != count * cvd_host_type_bytes(elements.type))
        return cvd_build_fail(b, "tensor \"%.100s\" of shape %s has %zu bytes of %s", name,
                              cvd_shape_format(&shape).text, elements.bytes, type.name);
    constant->constants = elements.data;
    if (tensor->raw_data.len > 0 || type.raw == CVD_HOST_F32)
        constant->in_file = elements.data;
    constant->host_type = elements.type;
    constant->type = cvd_type_is_integer(type.type) ? type.type : CVD_TYPE_FLOAT;
    constant->file_type = tensor->data_type;
    return constant;
}
