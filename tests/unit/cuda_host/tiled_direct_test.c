/* The tiled direct convolution's plans and weights. */
#include "backend/cases.h"
#include "base/arith.h"
#include "conv/direct/tiling.h"
#include "runner.h"

enum { RANDOM_CASES = 100 };

static const cvd_gpu gpu = {8, 0, 108};

static bool is_sound(const cvd_tiled_tiling *tiling)
{
    const cvd_conv *conv = &tiling->conv;
    const int last_row =
        (tiling->tile_rows - 1) * conv->stride_h + (conv->r - 1) * conv->dilation_h;
    const int last_column =
        (tiling->tile_columns - 1) * conv->stride_w + (conv->s - 1) * conv->dilation_w;
    const int floats = tiling->chunk * (conv->r * conv->s * tiling->tile_filters + tiling->plane);
    return tiling->chunk >= 1 && last_row < tiling->patch_rows &&
           last_column < tiling->patch_columns &&
           tiling->plane >= tiling->patch_rows * tiling->patch_columns &&
           tiling->shared_bytes >= floats * (int)sizeof(float) &&
           tiling->shared_bytes <= CVD_TILED_SHARED_BYTES &&
           tiling->row_tiles * tiling->tile_rows >= conv->p &&
           tiling->column_tiles * tiling->tile_columns >= conv->q &&
           tiling->filter_tiles * tiling->tile_filters * conv->groups >= conv->k;
}

START_TEST(tilings_are_sound)
{
    size_t tilings = 0;
    for (size_t i = 0; i < step_case_count + RANDOM_CASES; i++) {
        const step_case row = i < step_case_count ? step_cases[i] : random_case(i);
        const cvd_step step = case_step(&row, CVD_FP16);
        if (step.node_count != 1 || step.nodes[0].operation.op != CVD_OP_CONV ||
            cvd_tiled_refusal(&step, &gpu))
            continue;
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t count = cvd_tiled_configs(&step, &gpu, configs);
        for (size_t c = 0; c < count; c++, tilings++) {
            const cvd_tiled_tiling tiling = cvd_tiled_make_tiling(&step, &configs[c]);
            ck_assert_msg(is_sound(&tiling), "row %zu, %s", i, configs[c].text);
        }
    }
    ck_assert_uint_gt(tilings, 0);
}
END_TEST

START_TEST(each_group_starts_a_new_tile_of_filters)
{
    const step_case row = {"5 filters in each of 2 groups", .in = {1, 4, 8, 8}, .k = 10,
                           .groups = 2};
    const cvd_step step = case_step(&row, CVD_FP32);
    const cvd_tiled_tiling tiling =
        cvd_tiled_make_tiling(&step, &(cvd_config){.numbers = {1, 4, 8}});
    float weights[20], packed[32] = {0};
    for (size_t i = 0; i < CVD_COUNT(weights); i++)
        weights[i] = (float)i + 1;
    const float expected[32] = {1,  3,  5,  7,  2,  4,  6,  8,  9,  0, 0, 0, 10, 0, 0, 0,
                                11, 13, 15, 17, 12, 14, 16, 18, 19, 0, 0, 0, 20, 0, 0, 0};
    const cvd_packing packing = cvd_pack_filter_tiles(&tiling, weights);
    ck_assert_uint_eq(packing.bytes, sizeof packed);
    packing.pack(packed, weights, packing.context);
    for (size_t i = 0; i < CVD_COUNT(packed); i++)
        ck_assert_float_eq(packed[i], expected[i]);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("tiled direct");
    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, tilings_are_sound);
    tcase_add_test(cases, each_group_starts_a_new_tile_of_filters);
    Suite *suite = suite_create("tiled direct");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
