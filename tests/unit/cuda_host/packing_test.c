/* Each packing is read back the way its kernel reads it. */
#include "base/arith.h"
#include "base/half.h"
#include "conv/hopper/fused_gemm.h"
#include "runner.h"

#include <stdlib.h>

static const struct {
    const char *why;
    int k, c, r, s;
} filters[] = {
    {"one weight", 1, 1, 1, 1},
    {"whole tiles", 128, 64, 1, 1},
    {"one past a tile both ways", 65, 65, 1, 1},
    {"non-square filter", 24, 40, 2, 3},
    {"ResNet stem", 64, 3, 7, 7},
    {"small stem, two blocks of filters", 72, 4, 3, 3},
    {"short, wide stem", 8, 1, 2, 8},
};

/* Never zero, exact in every precision, and unlike its neighbours along every axis. */
static float weight_at(const cvd_filter *f, int k, int c, int r, int s)
{
    if (k >= f->k || c >= f->c || r >= f->r || s >= f->s)
        return 0;
    return (float)((((k * f->c + c) * f->r + r) * f->s + s) % 1021 + 1);
}

static cvd_filter make_filter(int row, cvd_precision precision)
{
    cvd_filter f = {NULL, filters[row].k, filters[row].c, filters[row].r, filters[row].s, precision,
                    NULL};
    const int count = f.k * f.c * f.r * f.s;
    float *weights = malloc(count * sizeof *weights);
    ck_assert_ptr_nonnull(weights);
    for (int i = 0; i < count; i++)
        weights[i] =
            weight_at(&f, i / (f.c * f.r * f.s), i / (f.r * f.s) % f.c, i / f.s % f.r, i % f.s);
    f.weights = weights;
    return f;
}

/* The packed values as floats. The caller frees them. */
static float *unpack(const cvd_packing *packing, cvd_precision precision, int *count)
{
    void *bytes = calloc(1, packing->bytes);
    ck_assert_ptr_nonnull(bytes);
    packing->pack(bytes, packing->source, packing->context);
    *count = (int)(packing->bytes / (precision == CVD_FP16 ? 2 : 4));
    if (precision != CVD_FP16)
        return bytes;
    float *values = calloc(*count, sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (int i = 0; i < *count; i++)
        values[i] = cvd_half_to_float(((cvd_half *)bytes)[i]);
    free(bytes);
    return values;
}

static float filters_last_at(const cvd_filter *f, int i)
{
    const int tap = i / f->k / f->c;
    return weight_at(f, i % f->k, i / f->k % f->c, tap / f->s, tap % f->s);
}

static float filter_rows_at(const cvd_filter *f, int i)
{
    const int pitch = (int)cvd_filter_row_pitch(f), tap = i % pitch / f->c;
    return weight_at(f, i / pitch, i % pitch % f->c, tap / f->s, tap % f->s);
}

static cvd_packing pack_as_product(const cvd_filter *f)
{
    static cvd_fused_gemm product; /* which must outlive the packing */
    const int band = f->precision == CVD_FP16 ? 64 : 32;
    product = (cvd_fused_gemm){.source_count = 1};
    product.sources[0] = (cvd_source){.conv = {.k = f->k, .c = f->c, .r = f->r, .s = f->s},
                                      .filter = *f,
                                      .blocks = (int)cvd_ceil_div(f->c, band)};
    return cvd_pack_fused_gemm(&product, false);
}

static float swizzled_tiles_at(const cvd_filter *f, int i)
{
    const int band = f->precision == CVD_FP16 ? 64 : 32, piece = band / 8;
    const int rows = cvd_swizzled_rows(f->k), blocks = (int)cvd_ceil_div(f->c, band);
    const int row = i / band % rows, step = i / band / rows, tap = step / blocks;
    const int c = step % blocks * band + ((i % band / piece) ^ (row % 8)) * piece + i % piece;
    /* Column 8j + 2q + e belongs to lane q, as place 2j + e of its run. */
    const int j = row % band / 8, q = row % 8 / 2, e = row % 2;
    return weight_at(f, row / band * band + q * (band / 4) + 2 * j + e, c, tap / f->s, tap % f->s);
}

static float stem_fragments_at(const cvd_stem_filter *stem, int i)
{
    const cvd_filter *f = &stem->filter;
    const int slices = stem->slices, per_block = stem->rows * slices;
    const int pair = f->precision == CVD_FP16 ? 2 : 1; /* values in a register */
    const int reg = i / pair % 4, thread = i / pair / 4 % 128, fragment = i / 1024 % per_block;
    const int row = thread / 32 * 16 + thread % 32 / 4 + reg % 2 * 8;
    const int column = (thread % 4 + reg / 2 * 4) * pair + (pair == 2 ? i % 2 : i / 512 % 2 * 8);
    const int twin = stem->twin_row && row >= 32, r = fragment / slices - twin * stem->twin_row;
    const int k = i / 1024 / per_block * 64 + row - twin * 32;
    return r < 0 ? 0 : weight_at(f, k, column % 4, r, fragment % slices * 4 + column / 4);
}

static const struct {
    cvd_packing (*describe)(const cvd_filter *);
    float (*expected_at)(const cvd_filter *, int);
    cvd_precision precision;
} packings[] = {
    {cvd_pack_filters_last, filters_last_at, CVD_FP32},
    {cvd_pack_filters_last, filters_last_at, CVD_FP16},
    {cvd_pack_filter_rows, filter_rows_at, CVD_FP32},
    {cvd_pack_filter_rows, filter_rows_at, CVD_FP16},
    {pack_as_product, swizzled_tiles_at, CVD_TF32},
    {pack_as_product, swizzled_tiles_at, CVD_FP16},
};

START_TEST(every_weight_lies_where_its_kernel_looks)
{
    for (size_t p = 0; p < CVD_COUNT(packings); p++) {
        const cvd_filter f = make_filter(_i, packings[p].precision);
        const cvd_packing packing = packings[p].describe(&f);
        int count, misplaced = 0, found = 0;
        float *values = unpack(&packing, f.precision, &count);
        for (int i = 0; i < count; i++) {
            misplaced += values[i] != packings[p].expected_at(&f, i);
            found += values[i] != 0;
        }
        ck_assert_msg(misplaced == 0 && found == f.k * f.c * f.r * f.s,
                      "%s, %s: %d misplaced, %d found", packing.layout, filters[_i].why, misplaced,
                      found);
        free(values);
        free((void *)f.weights);
    }
}
END_TEST

START_TEST(stem_weights_lie_in_their_fragments)
{
    for (int i = 0; i < 4 && filters[_i].c <= 4; i++) {
        const cvd_filter f = make_filter(_i, i % 2 ? CVD_FP16 : CVD_TF32);
        const bool twins = i >= 2 && f.k <= 32;
        const cvd_stem_filter stem = {f, f.r + 2, (f.s + 3) / 4, twins ? 2 : 0};
        const cvd_packing packing = cvd_pack_stem_fragments(&stem);
        int count, misplaced = 0, found = 0;
        float *values = unpack(&packing, f.precision, &count);
        for (int j = 0; j < count; j++) {
            misplaced += values[j] != stem_fragments_at(&stem, j);
            found += values[j] != 0;
        }
        ck_assert_int_eq(misplaced, 0);
        ck_assert_int_eq(found, (1L + twins) * f.k * f.c * f.r * f.s);
        free(values);
        free((void *)f.weights);
    }
}
END_TEST

START_TEST(tf32_weights_are_rounded_not_cut)
{
    const float weights[] = {1 + 0x1.8p-11F, 1 + 0x1p-12F};
    const cvd_filter f = {weights, 1, 2, 1, 1, CVD_TF32, NULL};
    const cvd_packing packing = pack_as_product(&f);
    int count;
    float *values = unpack(&packing, f.precision, &count);
    ck_assert_float_eq(values[0], 1 + 0x1p-10F);
    ck_assert_float_eq(values[1], 1);
    free(values);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("packing");
    tcase_add_loop_test(cases, every_weight_lies_where_its_kernel_looks, 0, CVD_COUNT(filters));
    tcase_add_loop_test(cases, stem_weights_lie_in_their_fragments, 0, CVD_COUNT(filters));
    tcase_add_test(cases, tf32_weights_are_rounded_not_cut);
    Suite *suite = suite_create("packing");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
