/* One thread plays all the workers, and asks for a turn only when there is one. */
#include "base/clock.h"
#include "base/wait.h"
#include "engine/scheduler.h"
#include "runner.h"

enum { ROW_BYTES = CVD_ALIGNMENT, STAGED_ROWS = 16, MOST_TICKETS = 256 };
#define MS INT64_C(1000000)

static const cvd_buckets quick = {1, {1}, {MS}}, slow = {1, {1}, {1000 * MS}};
static cvd_scheduler *scheduler;
static char memory[STAGED_ROWS * ROW_BYTES];
static cvd_block staging;
static cvd_flow large, small;
static cvd_queue wide, tall, tiny; /* the first two are shapes of the large model */
static cvd_ticket tickets[MOST_TICKETS];
static int ticket_count;
static cvd_error err;

static void set_up(void)
{
    assert_ok(cvd_scheduler_create(&scheduler, 1, false, &err), &err);
    cvd_scheduler_limit_spill(scheduler, 1 << 30);
    staging = (cvd_block){.memory = memory, .bytes = sizeof memory};
    ck_assert(cvd_extents_init(&staging.extents, staging.bytes));
    large = small = (cvd_flow){.max_queue = 64, .workers = 2, .staging = &staging};
    wide = tall = (cvd_queue){.flow = &large, .buckets = &slow};
    tiny = (cvd_queue){.flow = &small, .buckets = &quick};
    ticket_count = 0;
}

static void tear_down(void)
{
    cvd_scheduler_destroy(scheduler);
    cvd_extents_free(&staging.extents);
}

static cvd_ticket *upload(cvd_queue *queue, uint64_t rank, bool complete)
{
    cvd_ticket *ticket = &tickets[ticket_count++ % MOST_TICKETS];
    *ticket = (cvd_ticket){.queue = queue,
                           .rows = 1,
                           .bytes = ROW_BYTES,
                           .rank = rank,
                           .submitted_ns = ticket_count,
                           .deadline_ns = CVD_NEVER};
    cvd_scheduler_stage(scheduler, ticket, complete);
    return ticket;
}

static cvd_ticket *submit(cvd_queue *queue, uint64_t rank)
{
    cvd_ticket *ticket = upload(queue, rank, true);
    assert_ok(cvd_scheduler_admit(scheduler, ticket, &err), &err);
    return ticket;
}

static cvd_ticket *take(int worker, cvd_batch *batch)
{
    ck_assert(cvd_scheduler_take(scheduler, worker, batch));
    return TAILQ_FIRST(&batch->tickets);
}

static void finish_after(int worker, cvd_batch *batch, int64_t ns)
{
    const struct timespec pause = cvd_timespec(ns);
    nanosleep(&pause, NULL);
    cvd_scheduler_finish(scheduler, worker, batch);
}

static cvd_ticket *run(int worker)
{
    cvd_batch batch;
    cvd_ticket *ticket = take(worker, &batch);
    finish_after(worker, &batch, 1);
    return ticket;
}

START_TEST(a_newcomer_waits_for_one_batch_of_a_backlog)
{
    for (int i = 0; i < 20; i++)
        submit(i % 2 ? &wide : &tall, 1);
    for (int i = 0; i < 5; i++) {
        /* However long its last batch took, the large model has had longer ones since. */
        cvd_batch batch;
        do {
            ck_assert_ptr_eq(take(0, &batch)->queue->flow, &large);
            finish_after(0, &batch, 2 * MS);
        } while (large.charged_ns <= small.charged_ns && submit(&wide, 1));
        const cvd_ticket *newcomer = submit(&tiny, UINT64_MAX);
        ck_assert_ptr_eq(run(0), newcomer);
    }
}
END_TEST

START_TEST(busy_models_get_equal_time_and_not_equal_turns)
{
    submit(&wide, 1);
    submit(&tiny, 1);
    int64_t spent_ns[2] = {0}, longest_ns = 0, unseen_ns = -cvd_now_ns();
    for (int large_turns = 0; large_turns < 10;) {
        cvd_batch batch;
        cvd_queue *queue = take(0, &batch)->queue;
        const int64_t start_ns = cvd_now_ns();
        const struct timespec pause = cvd_timespec(queue == &wide ? 10 * MS : MS);
        nanosleep(&pause, NULL);
        const int64_t turn_ns = cvd_now_ns() - start_ns;
        submit(queue, 1);
        cvd_scheduler_finish(scheduler, 0, &batch);
        spent_ns[queue == &wide] += turn_ns;
        longest_ns = turn_ns > longest_ns ? turn_ns : longest_ns;
        large_turns += queue == &wide;
    }
    unseen_ns += cvd_now_ns() - spent_ns[0] - spent_ns[1];
    ck_assert_int_le(spent_ns[1] - spent_ns[0], longest_ns + unseen_ns);
    ck_assert_int_le(spent_ns[0] - spent_ns[1], longest_ns + unseen_ns);
}
END_TEST

START_TEST(priority_and_then_age_order_all_of_a_models_shapes)
{
    const cvd_ticket *fourth = submit(&wide, 9), *second = submit(&tall, 2),
                     *third = submit(&wide, 2), *fifth = submit(&tall, 9),
                     *first = submit(&wide, 1);
    const cvd_ticket *order[] = {first, second, third, fourth, fifth};
    for (int i = 0; i < 5; i++)
        ck_assert_ptr_eq(run(0), order[i]);
}
END_TEST

START_TEST(a_long_batch_does_not_start_beside_a_short_one)
{
    cvd_flow other = small;
    cvd_queue others = {.flow = &other, .buckets = &quick};
    large.charged_ns = 5 * MS;
    other.charged_ns = 9 * MS;
    cvd_batch short_one;
    submit(&tiny, 1);
    take(0, &short_one);
    const cvd_ticket *long_one = submit(&wide, 1), *later = submit(&others, 1);
    ck_assert_ptr_eq(run(1), later);
    finish_after(0, &short_one, 1);
    ck_assert_ptr_eq(run(1), long_one);
}
END_TEST

START_TEST(a_model_keeps_to_its_workers)
{
    large.workers = 1;
    const cvd_ticket *older = submit(&wide, 1), *newer = submit(&tiny, 1);
    ck_assert_ptr_eq(run(1), newer);
    ck_assert_ptr_eq(run(0), older);
}
END_TEST

START_TEST(no_model_takes_all_the_memory)
{
    cvd_scheduler_limit_spill(scheduler, (size_t)20 * ROW_BYTES);
    int staged = 0, spilled = 0;
    for (cvd_ticket *ticket;
         cvd_scheduler_admit(scheduler, ticket = upload(&wide, 1, true), &err) == CVD_OK;)
        ++*(ticket->staged ? &staged : &spilled);
    ck_assert_int_eq(err.status, CVD_EBUSY);
    ck_assert_int_eq(staged, STAGED_ROWS * 3 / 4);
    ck_assert_int_eq(spilled, 10);
    ck_assert_ptr_nonnull(submit(&tiny, 1)->staged);
    while (submit(&tiny, 1)->staged)
        staged++;
    while (large.waiting_rows + small.waiting_rows > 0)
        run(0);
    ck_assert_uint_eq(staging.extents.free_bytes, staging.bytes);
    ck_assert_uint_eq(large.spilled_bytes + small.spilled_bytes, 0);
}
END_TEST

START_TEST(stalled_uploads_leave_half_of_the_staging)
{
    for (int i = 0; i < STAGED_ROWS; i++)
        ck_assert_int_eq(upload(&wide, 1, false)->staged != NULL, i < STAGED_ROWS / 2);
    ck_assert_ptr_nonnull(submit(&wide, 1)->staged);
    const char *first = tickets[0].staged;
    cvd_scheduler_abandon(scheduler, &tickets[0]);
    ck_assert_ptr_eq(upload(&tiny, 1, false)->staged, first);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("scheduler");
    TCase *tests = tcase_create("scheduler");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_newcomer_waits_for_one_batch_of_a_backlog);
    tcase_add_test(tests, busy_models_get_equal_time_and_not_equal_turns);
    tcase_add_test(tests, priority_and_then_age_order_all_of_a_models_shapes);
    tcase_add_test(tests, a_long_batch_does_not_start_beside_a_short_one);
    tcase_add_test(tests, a_model_keeps_to_its_workers);
    tcase_add_test(tests, no_model_takes_all_the_memory);
    tcase_add_test(tests, stalled_uploads_leave_half_of_the_staging);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
