/* The portable GEMMs' plans, and their weights as the kernels' lanes read them. */
#include "backend/cases.h"
#include "backend/element.h"
#include "base/arith.h"
#include "conv/gemm/tiling.h"
#include "runner.h"

#include <stdlib.h>

enum { RANDOM_CASES = 100 };

static const cvd_gpu turing = {7, 5, 40}, ampere = {8, 6, 82}, hopper = {9, 0, 132};

static bool is_sound(const cvd_gemm_tiling *tiling, const cvd_config *config, const cvd_gpu *gpu)
{
    const cvd_conv *conv = &tiling->problem.conv;
    const int64_t panels_read =
        ((int64_t)conv->groups * tiling->steps - 1) * tiling->panels +
        tiling->column_tiles * tiling->tile_columns / CVD_GEMM_PANEL_FILTERS;
    const size_t partials = (size_t)tiling->choice.split * cvd_conv_pixels(conv) * conv->k;
    return config->estimate_s > 0 && tiling->choice.split <= tiling->steps &&
           (int64_t)tiling->row_tiles * tiling->tile_rows >= cvd_conv_pixels(conv) &&
           tiling->column_tiles * tiling->tile_columns * conv->groups >= conv->k &&
           tiling->shared_bytes <= (gpu->major < 8 ? 64 : 99) * 1024 &&
           (size_t)panels_read * CVD_GEMM_PANEL_BYTES <= cvd_gemm_weight_bytes(tiling) &&
           conv->x_pitch % tiling->width == 0 && tiling->tap_depth <= conv->x_pitch &&
           (tiling->choice.split == 1 || config->workspace_bytes >= partials * sizeof(float));
}

static void check_tilings(const step_case *row, const cvd_gpu *gpu)
{
    for (int i = 0; i < 2 * CVD_FLOAT_PRECISIONS && case_starts_with_conv(row); i++) {
        const cvd_step step = case_step(row, i / 2);
        const cvd_gemm_problem problem = cvd_gemm_step_problem(&step, i % 2);
        if (cvd_gemm_refusal(&problem, gpu))
            continue;
        cvd_config configs[CVD_GEMM_MAX_CONFIGS];
        const size_t count = cvd_gemm_configs(&problem, gpu, configs);
        int without_workspace = 0;
        for (size_t c = 0; c < count; c++) {
            without_workspace += configs[c].workspace_bytes == 0;
            const cvd_gemm_tiling tiling = cvd_gemm_make_tiling(&problem, &configs[c]);
            if (!is_sound(&tiling, &configs[c], gpu) ||
                configs[c].estimate_s < configs[0].estimate_s)
                ck_abort_msg("%s, %s", row->why ? row->why : "a seeded case", configs[c].text);
        }
        ck_assert_int_gt(without_workspace, 0);
    }
}

START_TEST(tilings_are_sound)
{
    const cvd_gpu *gpu = (const cvd_gpu *[]){&turing, &ampere, &hopper}[_i];
    for (size_t i = 0; i < step_case_count; i++)
        check_tilings(&step_cases[i], gpu);
    for (int seed = 0; seed < RANDOM_CASES; seed++) {
        const step_case row = random_case(seed);
        check_tilings(&row, gpu);
    }
}
END_TEST

static const step_case filters[] = {
    {"many taps in a step", .in = {1, 1, 9, 9}, .k = 5, .size = {7, 3}, .pitch = PITCH_STEM},
    {"taps across steps", .in = {1, 3, 9, 9}, .k = 33, .size = {7, 7}, .pitch = PITCH_STEM},
    {"padded channels", .in = {1, 13, 9, 9}, .k = 19, .size = {2, 3}},
    {"many steps in a tap", .in = {1, 72, 9, 9}, .k = 70, .size = {3, 1}},
    {"groups", .in = {1, 15, 9, 9}, .k = 57, .size = {3, 3}, .groups = 3},
};

/* The byte of a panel from which a core takes a filter's weight for one column of the step. */
static size_t byte_in_panel(const cvd_gemm_tiling *tiling, size_t filter, size_t column)
{
    if (!tiling->problem.tensor_cores)
        return (column * CVD_GEMM_PANEL_FILTERS + filter) * sizeof(float);
    const size_t byte = column * tiling->operand_bytes, lane = filter % 8 * 4 + byte % 16 / 4;
    return (filter / 8 * 32 + lane) * 16 + byte / 16 * 4 + byte % 4;
}

/* Follows one column through the steps as a gathering thread does, and counts the weights met. */
static int walk_column(const cvd_gemm_tiling *tiling, const char *packed, const float *weights,
                       int k, int column)
{
    const cvd_conv *conv = &tiling->problem.conv;
    const cvd_dtype type =
        tiling->problem.tensor_cores ? cvd_precision_storage(tiling->problem.precision) : CVD_F32;
    const int group = k / tiling->filters, filter = k % tiling->filters;
    cvd_gemm_place at = cvd_gemm_place_at(tiling, column - column % tiling->width);
    int met = 0;
    for (int step = 0; step < tiling->steps; step++, at = cvd_gemm_next_place(tiling, at)) {
        const int c = at.c + column % tiling->width;
        const size_t panel = (group * tiling->steps + step) * tiling->panels + filter / 32;
        const char *got =
            packed + panel * CVD_GEMM_PANEL_BYTES + byte_in_panel(tiling, filter % 32, column);
        const bool exists = at.r < conv->r && c < tiling->channels;
        const int index = ((k * tiling->channels + c) * conv->r + at.r) * conv->s + at.s;
        if (cvd_element_at(got, type, 0) != (exists ? weights[index] : 0))
            ck_abort_msg("filter %d, step %d, column %d", k, step, column);
        met += exists;
    }
    return met;
}

START_TEST(every_input_meets_its_weight)
{
    const cvd_step step = case_step(&filters[_i / 6], CVD_TF32 + _i % 3);
    const cvd_gemm_problem problem = cvd_gemm_step_problem(&step, _i % 6 / 3);
    const cvd_gemm_tiling tiling = cvd_gemm_make_tiling(&problem, &(cvd_config){.numbers = {0, 1}});
    const size_t count = cvd_node_weight_count(&step, &step.nodes[0]);
    float *weights = malloc(count * sizeof *weights);
    for (size_t i = 0; i < count; i++)
        weights[i] = (float)(1 + i % 251); /* exact in bf16 */
    const cvd_packing packing = cvd_pack_gemm_panels(&tiling, weights);
    char *packed = calloc(packing.bytes, 1);
    packing.pack(packed, weights, packing.context);
    size_t met = 0;
    for (int k = 0; k < problem.conv.k; k++)
        for (int column = 0; column < tiling.step_depth; column++)
            met += walk_column(&tiling, packed, weights, k, column);
    ck_assert_uint_eq(met, count);
    free(packed);
    free(weights);
}
END_TEST

START_TEST(tensor_cores_need_ampere_and_a_lesser_precision)
{
    const cvd_step step = case_step(&filters[0], CVD_FP16);
    cvd_gemm_problem problem = cvd_gemm_step_problem(&step, true);
    ck_assert(cvd_gemm_refusal(&problem, &turing) && !cvd_gemm_refusal(&problem, &ampere));
    problem.precision = CVD_FP32;
    ck_assert(cvd_gemm_refusal(&problem, &ampere));
    problem.tensor_cores = false;
    ck_assert(!cvd_gemm_refusal(&problem, &turing));
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("gemm");
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, tilings_are_sound, 0, 3);
    tcase_add_loop_test(cases, every_input_meets_its_weight, 0, CVD_COUNT(filters) * 6);
    tcase_add_test(cases, tensor_cores_need_ampere_and_a_lesser_precision);
    Suite *suite = suite_create("gemm");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
