/* The tilings of the kernels that only stream memory: reductions, group norms and resizing. */
#include "backend/cases.h"
#include "backend/formulas.h"
#include "ops/resize/tiling.h"
#include "ops/statistics/group_norm_tiling.h"
#include "ops/statistics/reduce_tiling.h"
#include "runner.h"

#include <string.h>

static const cvd_gpu hopper = {9, 0, 132};

/* Has `check` see every step of the rows whose description holds the words. */
static int for_steps(const char *words, cvd_precision precision, bool (*check)(const cvd_step *))
{
    int checked = 0;
    for (size_t row = 0; row < nest_case_count; row++) {
        cvd_step steps[MAX_NEST_STEPS];
        const int count =
            strstr(nest_case_why(row), words) ? nest_case_steps(row, precision, steps) : 0;
        for (int i = 0; i < count; i++)
            checked += check(&steps[i]);
    }
    return checked;
}

static bool check_reduction(const cvd_step *step)
{
    const cvd_op op = step->nodes[0].operation.op;
    if ((op != CVD_OP_REDUCE && op != CVD_OP_GLOBAL_AVG_POOL) || cvd_reduce_refusal(step, &hopper))
        return false;
    const cvd_view *x = cvd_node_input(step, step->nodes, 0);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_reduce_configs(step, &hopper, configs);
    ck_assert_uint_gt(count, 0);
    for (const cvd_config *config = configs; config < configs + count; config++) {
        const cvd_reduce_tiling t = cvd_reduce_make_tiling(step, config);
        ck_assert_int_eq(t.outputs, cvd_view_elements(cvd_node_output(step, step->nodes)));
        ck_assert_int_ge((int64_t)t.slabs * t.slab_loads * (t.along_terms ? t.width : 1), t.terms);
        ck_assert_int_lt((int64_t)(t.slabs - 1) * t.slab_loads, t.loads);
        ck_assert_int_ge((int64_t)t.blocks_per_slab * (256 >> t.team_shift), t.teams);
        ck_assert_uint_ge(config->workspace_bytes,
                          (t.slabs > 1) * sizeof(cvd_partial) * t.slabs * t.outputs);
        const int team = (t.teams - 1) * (t.along_terms ? 1 : t.width);
        const int load = (t.loads - 1) * (t.along_terms ? t.width : 1);
        const int64_t last =
            cvd_loops32_seek(&t.outer, team).of[CVD_X] + cvd_loops32_seek(&t.inner, load).of[CVD_X];
        ck_assert_int_eq(last % t.width, 0);
        ck_assert(last >= 0 && last + t.width <= x->dims[CVD_N] * x->strides[CVD_N]);
    }
    return true;
}

START_TEST(reductions_cover_their_terms_with_aligned_loads)
{
    ck_assert_int_ge(for_steps("long reductions", _i ? CVD_FP16 : CVD_FP32, check_reduction), 50);
    ck_assert_int_eq(for_steps("global pools", _i ? CVD_FP16 : CVD_FP32, check_reduction), 6);
}
END_TEST

static bool check_group_norm(const cvd_step *step)
{
    ck_assert_pstr_eq(cvd_group_norm_refusal(step, &hopper), NULL);
    cvd_config configs[CVD_MAX_CONFIGS];
    const size_t count = cvd_group_norm_configs(step, &hopper, configs);
    for (const cvd_config *config = configs; config < configs + count; config++) {
        const cvd_group_norm_tiling t = cvd_group_norm_make_tiling(step, config);
        ck_assert_double_eq((double)t.pixels * t.group_channels, cvd_node_terms(step, step->nodes));
        ck_assert_int_ge((int64_t)t.slabs * t.slab_pixels, t.pixels);
        ck_assert_int_ge((int64_t)(t.channel_tiles << t.lane_shift) * t.width, t.channels);
        ck_assert_int_eq(!!t.scale_node + !!t.function_node, step->node_count - 1);
    }
    return count > 0;
}

START_TEST(group_norms_are_taken_whole)
{
    ck_assert_int_eq(for_steps("group norms", CVD_FP16, check_group_norm), 12);
}
END_TEST

static bool check_resize(const cvd_step *step)
{
    ck_assert_pstr_eq(cvd_resize_refusal(step, &hopper), NULL);
    const cvd_resize_tiling t = cvd_resize_make_tiling(step);
    ck_assert_int_eq(t.axes[0].is_height, t.height.value == 13);
    ck_assert_int_ne(t.axes[0].is_height, t.axes[1].is_height);
    cvd_step shifted = *step;
    shifted.nodes[0].operation.resample.nest.operands[0].start.channels = 1;
    return cvd_resize_refusal(&shifted, &hopper) != NULL;
}

START_TEST(resizes_find_their_axes_and_refuse_slices)
{
    ck_assert_int_eq(for_steps("both axes resampled", CVD_FP16, check_resize), 24);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("streaming");
    tcase_add_loop_test(cases, reductions_cover_their_terms_with_aligned_loads, 0, 2);
    tcase_add_test(cases, group_norms_are_taken_whole);
    tcase_add_test(cases, resizes_find_their_axes_and_refuse_slices);
    Suite *suite = suite_create("streaming");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
