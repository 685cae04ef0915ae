/* Winograd's transforms and packed filters, run in fp32 on the host as the kernels run them. */
#include "backend/cases.h"
#include "base/arith.h"
#include "base/random.h"
#include "common/slices.h"
#include "conv/winograd/tiling.h"
#include "conv/winograd/transforms.h"
#include "runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_POINTS = 36 };

static const cvd_gpu hopper = {9, 0, 132};

/* Each input is one tile's patch. */
static const step_case tiles[] = {
    {"F(2,3), ragged panels", .in = {1, 19, 4, 4}, .k = 37, .size = {3, 3}},
    {"F(2,3), a long sum", .in = {1, 2048, 4, 4}, .k = 32, .size = {3, 3}},
    {"F(4,3) at its most channels", .in = {1, 512, 6, 6}, .k = 128, .size = {3, 3}},
    {"F(2,5) at its most channels", .in = {1, 512, 6, 6}, .k = 128, .size = {5, 5}},
};

static float *random_floats(uint64_t *random, size_t count, double scale)
{
    float *floats = calloc(count, sizeof *floats);
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)(scale * cvd_random_float(random));
    return floats;
}

/* x is [channel][row][column]. Leaves filter k's outputs at the top left of sums. */
static void convolve_tile(float sums[MOST_POINTS], const cvd_winograd_tiling *tiling,
                          const float *x, const float *packed, int k)
{
    const cvd_gemm_tiling gemm = cvd_winograd_gemm(tiling, &(cvd_config){.numbers = {2, 1}});
    const ptrdiff_t n = tiling->points;
    for (int c = 0; c < tiling->conv.c; c++) {
        float patch[MOST_POINTS];
        memcpy(patch, x + c * n * n, n * n * sizeof *x);
        for (int i = 0; i < n; i++)
            cvd_winograd_input(patch + i * n, 1, tiling->points);
        for (int j = 0; j < n; j++)
            cvd_winograd_input(patch + j, n, tiling->points);
        for (int i = 0; i < n * n; i++)
            sums[i] = fmaf(patch[i], packed[cvd_gemm_weight_index(&gemm, i, k, c)], sums[i]);
    }
    for (int j = 0; j < n; j++)
        cvd_winograd_output(sums + j, n, tiling->points, tiling->outputs);
    for (int i = 0; i < tiling->outputs; i++)
        cvd_winograd_output(sums + i * n, 1, tiling->points, tiling->outputs);
}

static double by_definition(const cvd_conv *conv, const float *x, const float *filter, int p, int q)
{
    double sum = 0;
    for (int c = 0; c < conv->c; c++)
        for (int r = 0; r < conv->r; r++)
            for (int s = 0; s < conv->s; s++)
                sum += (double)x[(c * conv->h + p + r) * conv->w + q + s] * *filter++;
    return sum;
}

START_TEST(a_tile_is_within_the_fp32_tolerance)
{
    const cvd_step step = case_step(&tiles[_i], CVD_FP32);
    const cvd_conv conv = cvd_node_conv(&step, &step.nodes[0]);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_winograd_configs(&step, &hopper, configs);
    const cvd_winograd_tiling tiling =
        cvd_winograd_make_tiling(&step, &configs[conv.h == 4 ? 0 : count - 1]);
    ck_assert_int_eq(tiling.points, conv.h);

    uint64_t random = _i;
    const size_t terms = (size_t)conv.c * conv.r * conv.s;
    float *x = random_floats(&random, (size_t)conv.c * conv.h * conv.w, 1);
    float *weights = random_floats(&random, terms * conv.k, 3 / sqrt((double)terms));
    const cvd_packing packing = cvd_pack_winograd(&tiling, weights);
    float *packed = calloc(packing.bytes, 1);
    packing.pack(packed, weights, packing.context);
    for (int k = 0; k < conv.k; k++) {
        float sums[MOST_POINTS] = {0};
        convolve_tile(sums, &tiling, x, packed, k);
        for (int i = 0; i < conv.p * conv.q; i++) {
            const int p = i / conv.q, q = i % conv.q;
            const double expected = by_definition(&conv, x, weights + k * terms, p, q);
            /* The outputs' RMS is 1. */
            ck_assert_double_eq_tol(sums[p * tiling.points + q], expected,
                                    2e-5 * (fabs(expected) + 1));
        }
    }
    free(packed);
    free(weights);
    free(x);
}
END_TEST

START_TEST(six_points_are_kept_from_long_fp32_sums)
{
    step_case row = {"long", .in = {1, 513, 8, 8}, .k = 16, .size = {3, 3}};
    cvd_step step = case_step(&row, CVD_FP32);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_winograd_configs(&step, &hopper, configs);
    ck_assert_int_eq(cvd_winograd_make_tiling(&step, &configs[count - 1]).points, 4);
    row.size[0] = row.size[1] = 5;
    step = case_step(&row, CVD_FP32);
    ck_assert_ptr_nonnull(cvd_winograd_refusal(&step));
    step = case_step(&row, CVD_TF32);
    ck_assert_ptr_null(cvd_winograd_refusal(&step));
}
END_TEST

static bool is_sound(const cvd_step *step, const cvd_config *config)
{
    const cvd_winograd_tiling tiling = cvd_winograd_make_tiling(step, config);
    const cvd_gemm_tiling gemm = cvd_winograd_gemm(&tiling, config);
    const size_t rows = tiling.slice_tiles * sizeof(float);
    return tiling.tiles_down * tiling.outputs >= tiling.conv.p &&
           tiling.tiles_across * tiling.outputs >= tiling.conv.q && gemm.width == 4 &&
           !cvd_gemm_refusal(&gemm.problem, &hopper) &&
           tiling.products_offset >= rows * gemm.problem.conv.x_pitch &&
           tiling.partials_offset - tiling.products_offset >= rows * gemm.problem.conv.y_pitch &&
           tiling.partials_offset <= CVD_LARGE_SLICE_BYTES + 2 * CVD_ALIGNMENT &&
           config->workspace_bytes == tiling.partials_offset + gemm.workspace_bytes;
}

START_TEST(tilings_are_sound)
{
    size_t checked = 0;
    for (size_t i = 0; i < step_case_count; i++) {
        const cvd_step step = case_step(&step_cases[i], CVD_FP32);
        if (step.node_count != 1 || step.nodes[0].operation.op != CVD_OP_CONV ||
            cvd_winograd_refusal(&step))
            continue;
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t count = cvd_winograd_configs(&step, &hopper, configs);
        ck_assert_uint_gt(count, 0);
        for (size_t c = 0; c < count; c++)
            ck_assert_msg(is_sound(&step, &configs[c]), "%s, %s", step_cases[i].why,
                          configs[c].text);
        checked += count;
    }
    ck_assert_uint_gt(checked, 0);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("winograd");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, a_tile_is_within_the_fp32_tolerance, 0, CVD_COUNT(tiles));
    tcase_add_test(cases, six_points_are_kept_from_long_fp32_sums);
    tcase_add_test(cases, tilings_are_sound);
    Suite *suite = suite_create("winograd");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
