#include "common/packing.h"

#include "backend/element.h"
#include "base/arith.h"

#include <math.h>
#include <stdio.h>

cvd_filter cvd_node_filter(const cvd_step *step, const cvd_node *node)
{
    const cvd_conv conv = cvd_node_conv(step, node);
    const bool floats =
        cvd_precision_is_quantised(step->precision) && !cvd_node_is_quantised_conv(step, node);
    return (cvd_filter){.weights = node->weights,
                        .k = conv.k,
                        .c = conv.c / conv.groups,
                        .r = cvd_conv_depth_taps(&conv) * conv.r,
                        .s = conv.s,
                        .precision = floats ? CVD_FP16 : step->precision,
                        .scales = node->weight_scales};
}

cvd_dtype cvd_filter_type(const cvd_filter *filter)
{
    return filter->precision == CVD_INT8  ? CVD_I8
           : filter->precision == CVD_FP8 ? CVD_F8
                                          : cvd_precision_storage(filter->precision);
}

static int element_bytes(const cvd_filter *filter)
{
    return (int)cvd_dtype_bytes(cvd_filter_type(filter));
}

static int64_t taps(const cvd_filter *filter)
{
    return (int64_t)filter->r * filter->s;
}

float cvd_round_to_tf32(float value)
{
    const float rounded = cvd_float_from_bits((cvd_float_bits(value) + 0x1000) & ~0x1fffU);
    return isfinite(value) && isfinite(rounded) ? rounded : value;
}

static inline void put(void *packed, int64_t index, cvd_precision precision, float value)
{
    cvd_element_put(packed, cvd_precision_storage(precision), (size_t)index, value);
}

/* For convd's own tensor-core kernels. */
static inline void put_operand(void *packed, int64_t index, cvd_precision precision, float value)
{
    put(packed, index, precision, precision == CVD_TF32 ? cvd_round_to_tf32(value) : value);
}

cvd_packing cvd_filter_packing(const cvd_filter *filter, const char *name, int64_t elements,
                               cvd_packer *pack)
{
    return cvd_packing_make(filter->weights, (size_t)(elements * element_bytes(filter)), pack,
                            filter, "%s %s", name, cvd_precision_name(filter->precision));
}

static void pack_filters_last(void *packed, const float *source, const void *context)
{
    const cvd_filter f = *(const cvd_filter *)context;
    const cvd_dtype type = cvd_filter_type(&f);
    for (int64_t k = 0; k < f.k; k++)
        for (int64_t c = 0; c < f.c; c++)
            for (int64_t tap = 0; tap < taps(&f); tap++, source++)
                cvd_element_put(packed, type, (size_t)((tap * f.c + c) * f.k + k),
                                f.scales ? *source / f.scales[k] : *source);
}

cvd_packing cvd_pack_filters_last(const cvd_filter *filter)
{
    return cvd_filter_packing(filter, "filters last", taps(filter) * filter->c * filter->k,
                              pack_filters_last);
}

int64_t cvd_filter_row_pitch(const cvd_filter *filter)
{
    return cvd_round_up(taps(filter) * filter->c, 16 / element_bytes(filter));
}

static void pack_filter_rows(void *packed, const float *source, const void *context)
{
    const cvd_filter f = *(const cvd_filter *)context;
    const int64_t pitch = cvd_filter_row_pitch(&f);
    for (int64_t k = 0; k < f.k; k++)
        for (int64_t c = 0; c < f.c; c++)
            for (int64_t tap = 0; tap < taps(&f); tap++)
                put(packed, k * pitch + tap * f.c + c, f.precision, *source++);
}

cvd_packing cvd_pack_filter_rows(const cvd_filter *filter)
{
    return cvd_filter_packing(filter, "filter rows", cvd_filter_row_pitch(filter) * filter->k,
                              pack_filter_rows);
}

static void pack_bias(void *packed, const float *source, const void *context)
{
    const cvd_filter *filter = context;
    for (int k = 0; k < filter->k; k++)
        put(packed, k, filter->precision, source[k]);
}

cvd_packing cvd_pack_bias(const cvd_filter *filter)
{
    return cvd_filter_packing(filter, "bias", filter->k, pack_bias);
}

int cvd_swizzled_rows(int k)
{
    return (int)cvd_round_up(k, 64);
}

enum { FRAGMENT_VALUES = 64 * 16 };

/* Where row m, column i of 64 x 16 weights lies. They are one A operand in a 16-bit type and two in
 * tf32; each is [thread][4 registers][values per register]. */
static int fragment_index(int m, int i, int per_register)
{
    const int word = i / per_register, thread = m / 16 * 32 + m % 8 * 4 + word % 4;
    const int reg = word % 8 / 4 * 2 + m % 16 / 8;
    return ((word / 8 * 128 + thread) * 4 + reg) * per_register + i % per_register;
}

static void put_stem_filter(void *packed, const cvd_stem_filter *stem, const float *source, int k,
                            int first_row)
{
    const cvd_filter *f = &stem->filter;
    for (int c = 0; c < f->c; c++)
        for (int tap = 0; tap < f->r * f->s; tap++) {
            const int r = first_row + tap / f->s, s = tap % f->s;
            const int64_t fragment = ((int64_t)k / 64 * stem->rows + r) * stem->slices + s / 4;
            const int index = fragment_index(k % 64, s % 4 * 4 + c, 4 / element_bytes(f));
            put_operand(packed, fragment * FRAGMENT_VALUES + index, f->precision, *source++);
        }
}

static void pack_stem_fragments(void *packed, const float *source, const void *context)
{
    const cvd_stem_filter *stem = context;
    for (int k = 0; k < stem->filter.k; k++, source += stem->filter.c * taps(&stem->filter)) {
        put_stem_filter(packed, stem, source, k, 0);
        if (stem->twin_row)
            put_stem_filter(packed, stem, source, k + 32, stem->twin_row);
    }
}

cvd_packing cvd_pack_stem_fragments(const cvd_stem_filter *stem)
{
    const int64_t fragments = cvd_ceil_div(stem->filter.k, 64) * stem->rows * stem->slices;
    char name[32];
    snprintf(name, sizeof name, "stem %dx%d twin %d", stem->rows, stem->slices, stem->twin_row);
    return cvd_filter_packing(&stem->filter, name, fragments * FRAGMENT_VALUES,
                              pack_stem_fragments);
}
