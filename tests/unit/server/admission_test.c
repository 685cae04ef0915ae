#include "runner.h"

#include "server/core/admission.h"

#include <pthread.h>

static cvd_admission *admission;

static void create_admission(void)
{
    cvd_error err;
    assert_ok(cvd_admission_create(&admission, 100, &err), &err);
}

static void destroy_admission(void)
{
    cvd_admission_destroy(admission);
}

START_TEST(uploads_share_the_memory_limit)
{
    cvd_holding first = {0}, second = {0};
    ck_assert(cvd_admission_hold(admission, &first, 60, CVD_WITHIN_LIMIT));
    ck_assert(cvd_admission_hold(admission, &second, 40, CVD_WITHIN_LIMIT));
    ck_assert(!cvd_admission_hold(admission, &second, 41, CVD_WITHIN_LIMIT));
    ck_assert_int_eq(second.bytes, 40);
    ck_assert(cvd_admission_hold(admission, &second, 50, CVD_PAST_LIMIT));
    ck_assert_int_eq(cvd_admission_shortage_bytes(admission, 5), 15);
    ck_assert_msg(cvd_admission_hold(admission, &first, 59, CVD_WITHIN_LIMIT),
                  "shrinking never fails");
    ck_assert_int_eq(cvd_admission_held_bytes(admission), 109);
}
END_TEST

START_TEST(one_holding_at_a_time_stands_outside_the_limit)
{
    cvd_holding small = {0}, large = {0}, rival = {0};
    ck_assert(cvd_admission_hold(admission, &small, 10, CVD_WITHIN_LIMIT));
    ck_assert(cvd_admission_hold(admission, &large, 80, CVD_EXEMPT));
    ck_assert(cvd_admission_hold(admission, &large, 500, CVD_EXEMPT));
    ck_assert(cvd_admission_hold(admission, &small, 100, CVD_WITHIN_LIMIT));
    ck_assert_int_eq(cvd_admission_held_bytes(admission), 600);
    ck_assert(cvd_admission_hold(admission, &large, 200, CVD_WITHIN_LIMIT));
    ck_assert(!cvd_admission_hold(admission, &rival, 500, CVD_EXEMPT));
    ck_assert(cvd_admission_hold(admission, &small, 110, CVD_PAST_LIMIT));
    ck_assert(cvd_admission_hold(admission, &large, 0, CVD_WITHIN_LIMIT));
    ck_assert(cvd_admission_hold(admission, &rival, 500, CVD_EXEMPT));
    ck_assert_int_eq(cvd_admission_held_bytes(admission), 610);
}
END_TEST

START_TEST(stalled_upload_is_given_up_and_can_no_longer_run)
{
    ck_assert(cvd_admission_accept(admission));
    ck_assert_int_eq(cvd_admission_drain(admission, 0, 0).accepted, 1);
    ck_assert(!cvd_admission_run(admission));
    ck_assert(!cvd_admission_accept(admission));
}
END_TEST

static void *compute(void *unused)
{
    for (cvd_phase phase = CVD_PHASE_COUNT; phase-- > 0;)
        cvd_admission_leave(admission, phase);
    return unused;
}

START_TEST(drain_waits_for_the_engine_until_its_deadline)
{
    pthread_t worker;
    ck_assert(cvd_admission_accept(admission) && cvd_admission_run(admission));
    ck_assert_int_eq(cvd_admission_drain(admission, 0, 0).running, 1);
    ck_assert_int_eq(pthread_create(&worker, NULL, compute, NULL), 0);
    ck_assert_int_eq(cvd_admission_drain(admission, 0, INT64_C(50000000000)).running, 0);
    pthread_join(worker, NULL);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("admission");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, create_admission, destroy_admission);
    tcase_add_test(tests, uploads_share_the_memory_limit);
    tcase_add_test(tests, one_holding_at_a_time_stands_outside_the_limit);
    tcase_add_test(tests, stalled_upload_is_given_up_and_can_no_longer_run);
    tcase_add_test(tests, drain_waits_for_the_engine_until_its_deadline);
    Suite *suite = suite_create("server admission");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
