#include "base/arith.h"
#include "caller.h"
#include "engine/hang_detector.h"
#include "engine/timing.h"
#include "runner.h"
#include "spy.h"

#include <pthread.h>
#include <string.h>

static cvd_device *device;
static cvd_tuner *tuner;
static cvd_instance *instance;
static cvd_error err;

static void set_up(void)
{
    static const cvd_tuner_options no_cache = {0};
    device = spy_open();
    instance = NULL;
    assert_ok(cvd_tuner_open(&tuner, device, &no_cache, &err), &err);
}

static void tear_down(void)
{
    cvd_instance_release(instance);
    cvd_tuner_close(tuner);
    ck_assert_int_eq(spy_read().live_blocks, 0);
    ck_assert_int_eq(spy_read().rows_unpinned, 0);
    cvd_device_close(device);
}

static cvd_status try_start(int fixed_images, int max_batch, int max_queue, int workers)
{
    const cvd_instance_options options = {.precision = CVD_FP32,
                                          .tuning = CVD_TUNING_HEURISTIC,
                                          .workspace_limit_bytes = 1 << 20,
                                          .max_batch = max_batch,
                                          .max_queue = max_queue,
                                          .workers = workers};
    return cvd_instance_create(&instance, make_model(fixed_images), &device, 1, tuner, &options,
                               &err);
}

static void start(int max_batch, int max_queue, int workers)
{
    spy_flatten_costs();
    assert_ok(try_start(0, max_batch, max_queue, workers), &err);
}

static void submit(call *c, int rows, uint64_t seed)
{
    call_begin(c, instance, rows, seed);
    ck_assert_int_eq(call_submit(c), CVD_OK);
}

static int infer(int rows, uint64_t seed)
{
    call c;
    submit(&c, rows, seed);
    return call_finish(&c);
}

/* Keeps one more worker busy, until spy_let_go. */
static void occupy_worker(call *c, int rows, int busy_before)
{
    spy_hold();
    submit(c, rows, 1000 + (uint64_t)busy_before);
    spy_wait_for_held_runs(busy_before + 1);
}

static uint64_t allocations(void)
{
    return cvd_device_allocations(device, CVD_MEMORY_DEVICE) +
           cvd_device_allocations(device, CVD_MEMORY_PINNED);
}

START_TEST(every_handle_is_warm_before_create_returns)
{
    start(6, 8, 3);
    const spy_record record = spy_read();
    ck_assert_int_eq(cvd_instance_describe(instance)->bucket_count, 4);
    ck_assert_str_eq(cvd_instance_describe(instance)->source, "heuristic");
    ck_assert_int_eq(record.stream_count, 3);
    ck_assert_int_eq(record.programs, 3L * 4);
    for (int i = 0; i < record.stream_count; i++) {
        ck_assert_int_eq(record.streams[i].runs, 4);
        ck_assert_int_eq(record.streams[i].egresses, 8);
        ck_assert_uint_eq(record.streams[i].forms_ingested, 0x3f);
    }
}
END_TEST

START_TEST(every_size_and_form_is_padded_to_its_bucket_without_allocating)
{
    static const int buckets[] = {[1] = 1, 2, 4, 4, 6, 6};
    start(6, 8, 1);
    const uint64_t before = allocations();
    ck_assert_uint_gt(before, 0);
    for (int rows = 1; rows <= 6; rows++)
        for (int form = 0; form < 6; form++)
            ck_assert_int_eq(infer(rows, (uint64_t)(6 * rows + form)), buckets[rows]);
    ck_assert_uint_eq(allocations(), before);
}
END_TEST

START_TEST(a_fixed_graph_takes_all_its_images_as_one_row)
{
    assert_ok(try_start(3, 8, 8, 1), &err);
    ck_assert_int_eq(cvd_instance_describe(instance)->options.max_batch, 1);
    for (uint64_t form = 0; form < 6; form++)
        ck_assert_int_eq(infer(1, form), 1);
}
END_TEST

static const struct {
    const char *why;
    int rows[5], buckets[5], batches;
} batching_cases[] = {
    {"all that wait share a batch, whatever their types", {1, 1, 1, 1, 1}, {8, 8, 8, 8, 8}, 1},
    {"a batch is padded no further than it must be", {1, 2}, {4, 4}, 1},
    {"a request is never split", {7, 2}, {8, 2}, 2},
    {"later requests fill the room that a large one cannot", {6, 4, 1, 1, 1}, {8, 8, 8, 8, 8}, 2},
    {"the oldest request goes first", {1, 8, 1}, {2, 8, 2}, 2},
};

START_TEST(waiting_requests_are_merged)
{
    start(8, 16, 1);
    call blocker, calls[5];
    occupy_worker(&blocker, 1, 0);
    const int runs_before = spy_read().streams[0].runs;
    for (int i = 0; i < 5 && batching_cases[_i].rows[i]; i++)
        submit(&calls[i], batching_cases[_i].rows[i], (uint64_t)i);
    spy_let_go();
    ck_assert_int_eq(call_finish(&blocker), 1);
    for (int i = 0; i < 5 && batching_cases[_i].rows[i]; i++)
        ck_assert_msg(call_finish(&calls[i]) == batching_cases[_i].buckets[i], "%s: request %d",
                      batching_cases[_i].why, i);
    ck_assert_int_eq(spy_read().streams[0].runs - runs_before, batching_cases[_i].batches);
}
END_TEST

START_TEST(the_queue_is_bounded_in_rows)
{
    start(4, 5, 1);
    call blocker, large, refused, last;
    occupy_worker(&blocker, 4, 0);
    submit(&large, 4, 1);
    call_begin(&refused, instance, 2, 2);
    ck_assert_int_eq(call_submit(&refused), CVD_EBUSY);
    submit(&last, 1, 3);
    spy_let_go();
    call_finish(&blocker);
    call_finish(&large);
    call_finish(&last);
    ck_assert_int_eq(call_submit(&refused), CVD_OK);
    call_finish(&refused);
}
END_TEST

/* The staging holds all that it can here: two batches, a full queue and the uploads' share. */
START_TEST(stalled_uploads_starve_nobody)
{
    enum { MAX_BATCH = 4, MAX_QUEUE = 8, STALLED = 100 };
    start(MAX_BATCH, MAX_QUEUE, 2);
    const uint64_t before = allocations();
    call stalled[STALLED], running[2], queued[MAX_QUEUE];
    for (int i = 0; i < STALLED; i++)
        call_begin(&stalled[i], instance, 1 + i % 3, 100 + (uint64_t)i);
    call_end(&stalled[1]); /* gives its staging to the next upload */
    call_begin(&stalled[1], instance, 2, 99);

    for (int i = 0; i < 2; i++)
        occupy_worker(&running[i], MAX_BATCH, i);
    for (int i = 0; i < MAX_QUEUE; i++)
        submit(&queued[i], 1, (uint64_t)i);
    ck_assert_int_eq(call_submit(&stalled[STALLED - 1]), CVD_EBUSY);
    spy_let_go();
    for (int i = 0; i < MAX_QUEUE; i++)
        call_finish(&queued[i]);
    for (int i = 0; i < 2; i++)
        call_finish(&running[i]);

    for (int i = STALLED - 1; i >= 0; i--) {
        ck_assert_int_eq(call_submit(&stalled[i]), CVD_OK);
        call_finish(&stalled[i]);
    }
    ck_assert_uint_eq(allocations(), before);
}
END_TEST

START_TEST(unread_results_hold_no_staging)
{
    enum { UNREAD = 50 };
    start(2, 2, 1);
    call calls[UNREAD];
    for (int i = 0; i < UNREAD; i++) {
        submit(&calls[i], 2, (uint64_t)i);
        call_wait(&calls[i]);
        sem_post(&calls[i].done);
    }
    for (int i = 0; i < UNREAD; i++)
        call_finish(&calls[i]);
}
END_TEST

enum { CLIENTS = 8, CALLS_EACH = 100 };

static void *keep_calling(void *number)
{
    const int client = *(const int *)number;
    for (int i = 0; i < CALLS_EACH; i++)
        infer(1 + (client + i) % 4, (uint64_t)client * CALLS_EACH + (uint64_t)i);
    return NULL;
}

START_TEST(concurrent_callers_get_their_own_rows_from_four_workers)
{
    start(8, 4 * CLIENTS, 4);
    const uint64_t before = allocations();
    call first[4];
    for (int i = 0; i < 4; i++)
        occupy_worker(&first[i], 1, i);
    pthread_t threads[CLIENTS];
    int numbers[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        numbers[i] = i;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, keep_calling, &numbers[i]), 0);
    }
    spy_let_go();
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 4; i++)
        call_finish(&first[i]);
    ck_assert_uint_eq(allocations(), before);
}
END_TEST

START_TEST(a_device_error_fails_its_batch_alone)
{
    start(2, 2, 1);
    const int waits_before = spy_read().streams[0].waits;
    spy_fail_next_run();
    call failed;
    submit(&failed, 2, 1);
    const cvd_error *error = call_wait(&failed)->error;
    ck_assert_ptr_nonnull(error);
    ck_assert_int_eq(error->status, CVD_EDEVICE);
    ck_assert_ptr_nonnull(strstr(error->text, "the spy broke the device"));
    ck_assert_int_eq(spy_read().streams[0].waits, waits_before + 2); /* with the second try */
    assert_ok(cvd_hang_check(&(cvd_hang_round){0}, instance, &err), &err);
    call_end(&failed);
    for (uint64_t seed = 0; seed < 10; seed++)
        infer(2, seed);
}
END_TEST

START_TEST(unsound_requests_are_refused)
{
    start(2, 2, 1);
    call c = {0};
    ck_assert_int_eq(cvd_request_create(&c.request, instance, 0, &err), CVD_EINVAL);
    ck_assert_int_eq(cvd_request_create(&c.request, instance, 3, &err), CVD_EINVAL);
    assert_ok(cvd_request_create(&c.request, instance, 1, &err), &err);
    cvd_request_write(c.request, 0, 0, "half", 4);
    ck_assert_int_eq(call_submit(&c), CVD_EINVAL);
    cvd_request_destroy(c.request);
}
END_TEST

START_TEST(a_request_keeps_its_instance_alive)
{
    start(2, 2, 2);
    call c;
    call_begin(&c, instance, 2, 1);
    cvd_instance_release(instance);
    instance = NULL;
    ck_assert_int_eq(call_submit(&c), CVD_OK);
    call_finish(&c);
}
END_TEST

START_TEST(any_allocation_may_fail_cleanly)
{
    int advised = 0;
    for (int ordinal = 1;; ordinal++) {
        spy_fail_allocation(ordinal);
        const cvd_status status = try_start(0, 2, 2, 2);
        if (status == CVD_OK)
            break;
        ck_assert_int_eq(status, CVD_ENOMEM);
        ck_assert_int_eq(spy_read().live_blocks, 0);
        advised += strstr(err.text, " MiB of ") && strstr(err.text, "; lower --");
        spy_forget_streams();
    }
    ck_assert_int_ge(advised, 5); /* the staging, and two blocks for each worker */
    infer(2, 1);
}
END_TEST

START_TEST(unsound_options_are_refused)
{
    static const int options[][3] = {{0, 8, 1}, {8, 7, 1}, {8, 8, 0}, {8, 8, CVD_MAX_WORKERS + 1}};
    ck_assert_int_eq(try_start(0, options[_i][0], options[_i][1], options[_i][2]), CVD_EINVAL);
}
END_TEST

START_TEST(timing_replays_exact_batches_on_nonzero_input)
{
    cvd_model *model = make_model(0);
    const int batches[] = {5, 1};
    const cvd_instance_options options = {.tuning = CVD_TUNING_HEURISTIC};
    const cvd_tuning_job job = cvd_instance_job(model, &options, batches, 2);
    cvd_plan plans[2];
    double seconds[2] = {0};
    assert_ok(cvd_tuner_plan(tuner, &job, plans, &err), &err);
    assert_ok(cvd_time_plans(device, &job, plans, seconds, &err), &err);
    ck_assert(seconds[0] > 0 && seconds[1] > 0);
    const spy_record record = spy_read();
    ck_assert_int_eq(record.inputs_timed_zero, 0);
    ck_assert_int_ge(record.replays_last_timed, 3);
    ck_assert_uint_eq(record.streams[0].forms_ingested, 0);
    for (int i = 0; i < 2; i++)
        cvd_plan_free(&plans[i]);
    cvd_model_destroy(model);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("instance");
    TCase *tests = tcase_create("serving");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, every_handle_is_warm_before_create_returns);
    tcase_add_test(tests, every_size_and_form_is_padded_to_its_bucket_without_allocating);
    tcase_add_test(tests, a_fixed_graph_takes_all_its_images_as_one_row);
    tcase_add_loop_test(tests, waiting_requests_are_merged, 0, CVD_COUNT(batching_cases));
    tcase_add_test(tests, the_queue_is_bounded_in_rows);
    tcase_add_test(tests, stalled_uploads_starve_nobody);
    tcase_add_test(tests, unread_results_hold_no_staging);
    tcase_add_test(tests, concurrent_callers_get_their_own_rows_from_four_workers);
    tcase_add_test(tests, a_device_error_fails_its_batch_alone);
    tcase_add_test(tests, unsound_requests_are_refused);
    tcase_add_test(tests, a_request_keeps_its_instance_alive);
    tcase_add_test(tests, any_allocation_may_fail_cleanly);
    tcase_add_loop_test(tests, unsound_options_are_refused, 0, 4);
    tcase_add_test(tests, timing_replays_exact_batches_on_nonzero_input);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
