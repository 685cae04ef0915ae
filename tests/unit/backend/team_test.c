/* Runs the cooperative kernels with several lanes, as a GPU does, each of which is a thread here.
 */
#include "backend/cooperative/kernels.h"
#include "backend/operators/selection_cases.h"
#include "backend/subject.h"
#include "backend/trial.h"
#include "base/arith.h"
#include "runner.h"

#include <pthread.h>
#include <stdlib.h>

enum { LANES = 4 };

static pthread_barrier_t barrier;
static cvd_team_memory memory;
static cvd_op op;
static const void *args;

static void wait_for_team(void)
{
    pthread_barrier_wait(&barrier);
}

static void *run_lane(void *lane)
{
    const cvd_team team = {*(int *)lane, LANES, &memory, wait_for_team};
    for (int64_t line = 0; line < ((const cvd_selection *)args)->x.count; line++) {
#define RUN(name, revision, own)                                                                   \
    if (op == (own))                                                                               \
        cvd_##name##_line(args, team, line);
        CVD_COOPERATIVE_KERNELS(RUN)
        wait_for_team();
    }
    return NULL;
}

static cvd_status run_team(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)stream, (void)err;
    pthread_t threads[LANES];
    int lanes[LANES];
    args = state;
    ck_assert_int_eq(pthread_barrier_init(&barrier, NULL, LANES), 0);
    for (int i = 0; i < LANES; i++) {
        lanes[i] = i;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_lane, &lanes[i]), 0);
    }
    for (int i = 0; i < LANES; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
    return CVD_OK;
}

static void check_with_team(const cvd_step *step)
{
    cvd_candidate *candidate = NULL;
    ck_assert_uint_eq(subject_candidates(step, &candidate), 1);
    cvd_algorithm in_team = *candidate->algorithm;
    in_team.run = run_team;
    candidate->algorithm = &in_team;
    cvd_trial *trial = NULL;
    cvd_verdict verdict;
    cvd_error err;
    const cvd_trial_options options = {.samples = 1 << 16, .seed = 1};
    assert_ok(cvd_trial_create(&trial, subject_device(), step, &options, &err), &err);
    assert_ok(cvd_trial_check(trial, candidate, &verdict, &err), &err);
    ck_assert_msg(verdict.passed, "%s: %s", in_team.name, verdict.fault);
    cvd_trial_destroy(trial);
    free(candidate);
}

static const struct {
    cvd_op op;
    void (*build)(cvd_builder *b);
} rows[] = {{CVD_OP_TOP_K, top_k_cases}, {CVD_OP_NONZERO, nonzero_cases}, {CVD_OP_NMS, nms_cases}};

START_TEST(a_team_matches_the_reference)
{
    cvd_builder b = {.name = "layer", .constant_budget = 1 << 20};
    assert_ok(cvd_graph_create(&b.graph, true, &b.error), &b.error);
    rows[_i].build(&b);
    ck_assert_msg(!b.failed, "%s", b.error.text);
    op = rows[_i].op;
    int checked = 0;
    for (int layer = 0; layer < b.graph->layer_count; layer++) {
        int tensors[CVD_MAX_VALUES];
        const cvd_step step = cvd_step_from_layers(b.graph, &layer, 1, 2, CVD_FP32, tensors);
        if (step.nodes[0].operation.op == op)
            check_with_team(&step), checked++;
    }
    ck_assert_int_gt(checked, 0);
    cvd_builder_free(&b);
    cvd_graph_destroy(b.graph);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("team");
    TCase *tests = tcase_create("team");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, a_team_matches_the_reference, 0, CVD_COUNT(rows));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
