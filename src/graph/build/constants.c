/* Arrays whose elements are known while the graph is built. */
#include "graph/build/internal.h"

#include "base/half.h"

#include <math.h>

/* Constants up to this size may be shapes, and so keep track of the batch size. */
enum { MOST_SYMBOLIC_ELEMENTS = 64 };

/* X(type, its C type, the conversion to a number), for all types but CVD_HOST_NUMBER. */
#define PLAIN_TYPES(X)                                                                             \
    X(CVD_HOST_F32, float, (double))                                                               \
    X(CVD_HOST_F16, uint16_t, cvd_half_to_float)                                                   \
    X(CVD_HOST_BF16, uint16_t, cvd_bfloat_to_float)                                                \
    X(CVD_HOST_F64, double, (double))                                                              \
    X(CVD_HOST_E4M3, uint8_t, cvd_e4m3_to_float)                                                   \
    X(CVD_HOST_I8, int8_t, (double))                                                               \
    X(CVD_HOST_U8, uint8_t, (double))                                                              \
    X(CVD_HOST_I16, int16_t, (double))                                                             \
    X(CVD_HOST_U16, uint16_t, (double))                                                            \
    X(CVD_HOST_I32, int32_t, (double))                                                             \
    X(CVD_HOST_U32, uint32_t, (double))                                                            \
    X(CVD_HOST_I64, int64_t, (double))

size_t cvd_host_type_bytes(cvd_host_type type)
{
#define BYTES(name, type, convert) [name] = sizeof(type),
    static const size_t bytes[] = {[CVD_HOST_NUMBER] = sizeof(cvd_number), PLAIN_TYPES(BYTES)};
    return bytes[type];
}

static inline cvd_number number_at(const cvd_array *x, int64_t offset)
{
    const char *elements = x->constants;
    if (x->host_type == CVD_HOST_I64) {
        int64_t whole;
        memcpy(&whole, elements + offset * (int64_t)sizeof whole, sizeof whole);
        return cvd_whole_number(whole);
    }
#define READ(name, type, convert)                                                                  \
    case name: {                                                                                   \
        type element;                                                                              \
        memcpy(&element, elements + offset * (int64_t)sizeof element, sizeof element);             \
        return (cvd_number){.value = convert(element)};                                            \
    }
    switch (x->host_type) {
        PLAIN_TYPES(READ)
    case CVD_HOST_NUMBER:
        break;
    }
    return ((const cvd_number *)x->constants)[offset];
}

static int64_t offset_of(const cvd_array *x, int64_t index)
{
    int64_t offset = x->start.channels;
    for (int axis = x->shape.rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % x->shape.dims[axis] * x->steps[axis].channels;
        index /= x->shape.dims[axis];
    }
    return offset;
}

cvd_number cvd_array_at(const cvd_array *constant, int64_t row_major_index)
{
    return number_at(constant, offset_of(constant, row_major_index));
}

bool cvd_array_read(cvd_builder *b, const cvd_array *constant, float *to)
{
    const int64_t count = cvd_array_count(constant);
    cvd_array x = *constant;
    cvd_array_view_as(&x, &(cvd_shape){1, {count}}); /* one long line, if it can be */
    int last = x.shape.rank - 1;
    while (last > 0 && x.shape.dims[last] == 1)
        last--;
    const int64_t length = x.shape.dims[last], stride = x.steps[last].channels;
    bool symbolic = false;
    for (int64_t first = 0; first < count; first += length) {
        const int64_t offset = offset_of(&x, first);
        if (x.host_type == CVD_HOST_F32 && stride == 1) {
            memcpy(to + first, (const char *)x.constants + offset * 4, (size_t)length * sizeof *to);
            continue;
        }
        for (int64_t i = 0; i < length; i++) {
            const cvd_number number = number_at(&x, offset + i * stride);
            to[first + i] = (float)number.value;
            symbolic |= number.times_batch;
        }
    }
    if (symbolic)
        (void)cvd_build_fail_batch(b);
    return !symbolic;
}

cvd_array *cvd_build_constant(cvd_builder *b, const cvd_shape *shape, cvd_host_type type,
                              const void *elements)
{
    if (!cvd_builder_admits(b, shape))
        return NULL;
    cvd_array constant = cvd_place_by_axis(b, &(cvd_array){.shape = *shape}, CVD_FLAT).array;
    constant.constants = elements;
    constant.host_type = type;
    constant.type = type >= CVD_HOST_I8 ? CVD_TYPE_INT64 : CVD_TYPE_FLOAT;
    return cvd_build_clone(b, &constant);
}

cvd_array *cvd_build_scalar(cvd_builder *b, double value)
{
    double *element = cvd_builder_alloc(b, 1, sizeof *element);
    if (!element)
        return NULL;
    *element = value;
    return cvd_build_constant(b, &(cvd_shape){0}, CVD_HOST_F64, element);
}

cvd_array *cvd_build_blank(cvd_builder *b, const cvd_array *like)
{
    if (!cvd_builder_admits(b, &like->shape))
        return NULL;
    const int64_t count = cvd_array_count(like);
    const cvd_host_type type = count <= MOST_SYMBOLIC_ELEMENTS   ? CVD_HOST_NUMBER
                               : cvd_type_is_integer(like->type) ? CVD_HOST_I64
                                                                 : CVD_HOST_F32;
    if (!cvd_builder_spend(b, count))
        return NULL;
    const void *elements = cvd_builder_alloc(b, count, cvd_host_type_bytes(type));
    cvd_array *blank = cvd_build_constant(b, &like->shape, type, elements);
    if (blank) {
        blank->batch = like->batch;
        blank->type = like->type;
    }
    return blank;
}

/* Fractions are rounded to fp32 as the file's own runtime would, since a size can depend on it. */
void cvd_array_put(cvd_builder *b, cvd_array *blank, int64_t row_major_index, cvd_number number)
{
    if (number.times_batch &&
        (blank->host_type != CVD_HOST_NUMBER || number.value != trunc(number.value)))
        (void)cvd_build_fail_batch(b);
    if (cvd_type_is_integer(blank->type))
        number.value = trunc(number.value);
    else
        number = (cvd_number){(float)number.value, number.times_batch, 0};
    if (blank->host_type == CVD_HOST_NUMBER)
        ((cvd_number *)blank->constants)[row_major_index] = number;
    else if (blank->host_type == CVD_HOST_I64)
        ((int64_t *)blank->constants)[row_major_index] = cvd_number_whole(number);
    else
        ((float *)blank->constants)[row_major_index] = (float)number.value;
}

cvd_array *cvd_build_range(cvd_builder *b, double first, double step, int64_t count, cvd_type type)
{
    cvd_array *range = cvd_build_blank(b, &(cvd_array){.shape = {1, {count}}, .type = type});
    for (int64_t i = 0; range && i < count; i++)
        cvd_array_put(b, range, i, (cvd_number){.value = first + (double)i * step});
    return range;
}

/* Whether the result is the same multiple of the batch size, or the same number, for every batch
 * size from 1 up. If so, it is what a batch of 1 gives. */
static bool holds_for_every_batch(cvd_function function, cvd_number x, cvd_number y,
                                  bool *times_batch)
{
    const bool both = x.times_batch && y.times_batch;
    const cvd_number multiple = x.times_batch ? x : y, plain = x.times_batch ? y : x;
    *times_batch = true;
    switch (function.kind) {
    case CVD_FN_COPY:
    case CVD_FN_NEG:
    case CVD_FN_ABS:
    case CVD_FN_FLOOR:
    case CVD_FN_CEIL:
    case CVD_FN_ROUND:
    case CVD_FN_TRUNC:
        return true;
    case CVD_FN_WRAP: /* a size that is cast to 32 bits */
        return function.beta >= 0x1p30F && x.value > 0 && x.value < 1 << 19;
    case CVD_FN_ADD:
    case CVD_FN_SUB:
        return both || plain.value == 0;
    case CVD_FN_MUL:
        return !both;
    case CVD_FN_MASK:
        *times_batch = x.times_batch;
        return true;
    case CVD_FN_DIV:
        *times_batch = !both;
        return x.times_batch;
    case CVD_FN_EQUAL:
    case CVD_FN_LESS:
        *times_batch = false;
        return both || (multiple.value > 0 && plain.value < multiple.value);
    default:
        return false;
    }
}

cvd_number cvd_number_apply(cvd_builder *b, cvd_function function, bool integer, cvd_number x,
                            cvd_number y)
{
    cvd_number result = {.value = cvd_function_value(function, x.value, y.value)};
    /* A multiple of the batch size keeps any fraction, for cvd_array_put to refuse. */
    if (integer && !x.times_batch && !y.times_batch)
        result =
            cvd_whole_number(cvd_integer_value(function, cvd_number_whole(x), cvd_number_whole(y)));
    if ((x.times_batch || y.times_batch) &&
        !holds_for_every_batch(function, x, y, &result.times_batch))
        (void)cvd_build_fail_batch(b);
    result.times_batch &= result.value != 0;
    return result;
}
