/* On the CPU, an image's bits depend neither on scheduling nor on the rest of its batch. */
#include "backend/cases.h"
#include "backend/subject.h"
#include "base/arith.h"
#include "runner.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { STREAMS = 3 };

static const step_case rows[] = {
    {.why = "tiles across images",
     .in = {3, 24, 11, 13},
     .k = 40,
     .size = {3, 3},
     .pad = {1, 1, 1, 1},
     .residual = RESIDUAL_OWN},
    {.why = "filters shared out", .in = {3, 300, 2, 2}, .k = 200},
    {.why = "depthwise", .in = {3, 40, 21, 19}, .k = 40, .size = {3, 3}, .groups = 40},
    {.why = "average pool", .in = {3, 40, 21, 19}, .op = CVD_OP_AVG_POOL, .size = {3, 3}},
};

typedef struct {
    const cvd_trial_data *data;
    const cvd_candidate *candidate;
} job;

static void *run_job(void *argument)
{
    const job *task = argument;
    return subject_run(task->data, task->candidate);
}

static void assert_same(const job *task, void *got, const void *expected, size_t bytes)
{
    const bool same = memcmp(got, expected, bytes) == 0;
    free(got);
    ck_assert_msg(same, "%s [%s] gave other bits", task->candidate->algorithm->name,
                  task->candidate->config.text);
}

static void check_candidate(const cvd_trial_data *data, const cvd_trial_data *other_rows,
                            const cvd_candidate *candidate)
{
    const cvd_view *view = cvd_node_output(&data->step, &data->step.nodes[0]);
    job task = {data, candidate};
    void *alone = subject_run(data, candidate);
    pthread_t threads[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_job, &task), 0);
    for (int i = 0; i < STREAMS; i++) {
        void *together = NULL;
        pthread_join(threads[i], &together);
        assert_same(&task, together, alone, cvd_view_bytes(view));
    }
    assert_same(&task, subject_run(other_rows, candidate), alone,
                view->strides[CVD_N] * sizeof(float));
    free(alone);
}

START_TEST(bits_are_the_same)
{
    const cvd_step step = case_step(&rows[_i], CVD_FP32);
    cvd_trial_data data = {0}, other_rows = {0};
    cvd_error err;
    assert_ok(cvd_trial_data_init(&data, &step, 0, 1, &err), &err);
    assert_ok(cvd_trial_data_init(&other_rows, &step, 0, 1, &err), &err);
    const cvd_view *view = &step.values[0].view;
    for (int64_t at = view->strides[CVD_N]; at < cvd_view_elements(view); at += 7)
        subject_set_input(&other_rows, 0, cvd_point_at_offset(view, at), at % 2 ? INFINITY : 1e30F);

    cvd_candidate *candidates = NULL;
    const size_t count = subject_candidates(&step, &candidates);
    ck_assert_uint_gt(count, 0);
    for (size_t i = 0; i < count; i++)
        check_candidate(&data, &other_rows, &candidates[i]);
    free(candidates);
    cvd_trial_data_free(&data);
    cvd_trial_data_free(&other_rows);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("same bits");
    TCase *tests = tcase_create("same bits");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, bits_are_the_same, 0, CVD_COUNT(rows));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
