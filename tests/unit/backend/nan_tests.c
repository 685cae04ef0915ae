/* A NaN reaches every output that depends on it, and no other image. */
#include "backend/cases.h"
#include "backend/scan.h"
#include "backend/subject.h"
#include "base/arith.h"
#include "runner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { POISONED_IMAGE = 1 };

/* clang-format off */
static const step_case rows[] = {
    {"conv and relu", .in = {3, 64, 6, 7}, .k = 64, .size = {3, 3}, .pad = {1, 1, 1, 1},
     .relu = true},
    {"large filter and relu", .in = {3, 3, 10, 11}, .k = 5, .size = {9, 9}, .pad = {4, 4, 4, 4},
     .relu = true},
    {"residual and relu", .in = {3, 20, 5, 6}, .k = 72, .residual = RESIDUAL_OWN, .relu = true},
    {"linear and relu", .in = {3, 100, 1, 1}, .k = 10, .relu = true},
    {"depthwise and relu", .in = {3, 24, 5, 6}, .k = 24, .size = {3, 3}, .pad = {1, 1, 1, 1},
     .groups = 24, .relu = true},
    {"large depthwise and relu", .in = {3, 16, 9, 10}, .k = 16, .size = {9, 9}, .pad = {4, 4, 4, 4},
     .groups = 16, .relu = true},
    {"groups, residual and relu", .in = {3, 24, 5, 6}, .k = 24, .size = {3, 3}, .pad = {1, 1, 1, 1},
     .groups = 6, .residual = RESIDUAL_OWN, .relu = true},
    {"stem and relu", .in = {3, 3, 16, 24}, .k = 64, .size = {7, 7}, .stride = {2, 2},
     .pad = {3, 3, 3, 3}, .pitch = PITCH_STEM, .relu = true},
    {"stem, relu and max pool", .in = {3, 3, 32, 24}, .k = 64, .size = {7, 7}, .stride = {2, 2},
     .pad = {3, 3, 3, 3}, .pitch = PITCH_STEM, .relu = true, .pool = {3, 2, 1}},
    {"conv and clip", .in = {3, 16, 6, 7}, .k = 20, .size = {3, 3}, .then = {CVD_FN_CLIP, 0, 6}},
    {"conv and GELU", .in = {3, 16, 6, 7}, .k = 20, .then = {.kind = CVD_FN_GELU}},
    {"depthwise, relu and 1x1", .in = {3, 24, 5, 6}, .k = 24, .size = {3, 3}, .groups = 24,
     .relu = true, .pointwise = {.k = 10, .relu = true}},
    {"two 1x1 with relu", .in = {3, 72, 5, 6}, .k = 72, .relu = true,
     .pointwise = {.k = 16, .relu = true}},
    {"scale and relu", .in = {3, 16, 3, 4}, .op = CVD_OP_SCALE, .relu = true},
    {"add and relu", .in = {3, 11, 3, 4}, .op = CVD_OP_ADD, .residual = RESIDUAL_OWN, .relu = true},
    {"relu", .in = {3, 16, 3, 4}, .op = CVD_OP_IDENTITY, .relu = true},
    {"max pool", .in = {3, 16, 7, 8}, .op = CVD_OP_MAX_POOL, .size = {3, 3}, .stride = {2, 2},
     .pad = {1, 1, 1, 1}},
    {"max pool and relu, dense", .in = {3, 5, 6, 8}, .op = CVD_OP_MAX_POOL, .size = {2, 2},
     .stride = {2, 2}, .pitch = PITCH_DENSE, .relu = true},
    {"average pool and relu", .in = {3, 16, 6, 8}, .op = CVD_OP_AVG_POOL, .size = {2, 2},
     .relu = true},
    {"global pool and relu", .in = {3, 16, 3, 4}, .op = CVD_OP_GLOBAL_AVG_POOL, .relu = true},
    {"flatten and relu", .in = {3, 5, 3, 4}, .op = CVD_OP_FLATTEN, .relu = true},
    {"softmax", .in = {3, 40, 1, 1}, .op = CVD_OP_SOFTMAX},
};
/* clang-format on */

/* The first, a middle and the last element of the image, in each input. */
static void poison(cvd_trial_data *data)
{
    const cvd_node *node = &data->step.nodes[0];
    for (int i = 0; i < node->input_count; i++) {
        const int64_t *dims = cvd_node_input(&data->step, node, i)->dims;
        for (int64_t half = 0; half <= 2; half++) {
            const int64_t column =
                i == 0 ? half : 2 - half; /* so that neither input hides the other */
            const cvd_point at = {POISONED_IMAGE, (dims[CVD_C] - 1) * half / 2,
                                  (dims[CVD_H] - 1) * half / 2, (dims[CVD_W] - 1) * column / 2};
            subject_set_input(data, node->inputs[i], at, NAN);
        }
    }
}

/* Per element of the output's memory, whether the reference gives NaN. The caller frees it. */
static bool *expected_nans(const cvd_trial_data *data, int output)
{
    cvd_reference reference = {.step = &data->step};
    for (int v = 0; v < data->step.value_count; v++)
        reference.inputs[v].elements = data->values[v].floats;
    const cvd_view *view = &data->step.values[output].view;
    const int64_t total = view->dims[CVD_N] * view->strides[CVD_N];
    bool *nans = calloc((size_t)total, sizeof *nans), any = false;
    for (int64_t offset = 0; offset < total; offset++) {
        const cvd_point at = cvd_point_at_offset(view, offset);
        nans[offset] = at.c < view->dims[CVD_C] && isnan(cvd_reference_at(&reference, output, at));
        any |= nans[offset];
    }
    ck_assert(any);
    return nans;
}

/* Within its image a NaN may spread further, through a transform or a weight of zero. */
static const char *fault_in(const void *result, const cvd_view *view, const bool *nans)
{
    for (int64_t offset = 0; offset < view->dims[CVD_N] * view->strides[CVD_N]; offset++) {
        const cvd_point at = cvd_point_at_offset(view, offset);
        const bool nan = isnan(cvd_element_at(result, view->type, (size_t)offset));
        if (nans[offset] && !nan)
            return "lost a NaN";
        if (nan && at.n != POISONED_IMAGE && at.c < view->dims[CVD_C])
            return "let a NaN into another image";
    }
    return NULL;
}

/* Gives how many candidates it checked. */
static size_t check_candidates(const step_case *row, cvd_precision precision)
{
    const cvd_step step = case_step(row, precision);
    const int output = step.nodes[step.node_count - 1].output;
    cvd_trial_data data = {0};
    cvd_error err;
    assert_ok(cvd_trial_data_init(&data, &step, 0, 1, &err), &err);
    poison(&data);
    bool *nans = expected_nans(&data, output);

    cvd_candidate *candidates = NULL;
    const size_t count = subject_candidates(&step, &candidates);
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        void *result = subject_run(&data, &candidates[i]);
        const char *fault = fault_in(result, &step.values[output].view, nans);
        if (fault)
            fprintf(stderr, "FAIL %s [%s] %s \"%s\": %s\n", candidates[i].algorithm->name,
                    candidates[i].config.text, cvd_precision_name(precision), row->why, fault);
        failures += fault != NULL;
        free(result);
    }
    free(candidates);
    free(nans);
    cvd_trial_data_free(&data);
    ck_assert_int_eq(failures, 0);
    return count;
}

static bool tests_every_algorithm(void)
{
    const cvd_backend *backend = subject_device()->backend;
    bool every = true;
    for (size_t i = 0; i < backend->algorithm_count; i++)
        every &= subject_includes(backend->algorithms[i]);
    return every;
}

/* A device runs every single layer, but only some of the fused steps. */
START_TEST(nan_propagates)
{
    const cvd_precision precision = _i;
    if (!subject_runs(precision)) {
        ck_assert_int_ne(precision, CVD_FP32);
        return;
    }
    const bool every = tests_every_algorithm();
    size_t fused_checked = 0;
    for (size_t i = 0; i < CVD_COUNT(rows); i++) {
        const size_t checked = check_candidates(&rows[i], precision);
        if (case_step(&rows[i], precision).node_count > 1)
            fused_checked += checked;
        else
            ck_assert_msg(checked > 0 || !every, "nothing runs \"%s\"", rows[i].why);
    }
    ck_assert_msg(fused_checked > 0 || !every || precision != subject_device()->default_precision,
                  "nothing runs a fused step");
}
END_TEST

TCase *nan_tests(void)
{
    TCase *tests = tcase_create("nan");
    tcase_set_timeout(tests, 600);
    tcase_add_loop_test(tests, nan_propagates, 0, CVD_FLOAT_PRECISIONS);
    return tests;
}
