/* Several models and shapes on one engine. */
#include "caller.h"
#include "planner/buckets.h"
#include "runner.h"
#include "spy.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

static cvd_device *device;
static cvd_tuner *tuner;
static cvd_engine *engine;
static cvd_instance_options options;
static cvd_error err;

static void use_engine(cvd_engine_options engine_options)
{
    cvd_engine_release(engine);
    assert_ok(cvd_engine_create(&engine, &device, 1, &engine_options, &err), &err);
}

static void set_up(void)
{
    static const cvd_tuner_options no_cache = {0};
    device = spy_open();
    spy_flatten_costs();
    assert_ok(cvd_tuner_open(&tuner, device, &no_cache, &err), &err);
    engine = NULL;
    use_engine((cvd_engine_options){0});
    options = (cvd_instance_options){.precision = CVD_FP32,
                                     .tuning = CVD_TUNING_HEURISTIC,
                                     .workspace_limit_bytes = 1 << 20,
                                     .max_batch = 2,
                                     .max_queue = 64,
                                     .workers = 2};
}

static void tear_down(void)
{
    cvd_engine_release(engine);
    cvd_tuner_close(tuner);
    ck_assert_int_eq(spy_read().live_blocks, 0);
    cvd_device_close(device);
}

static cvd_instance *plan(cvd_model *model)
{
    cvd_instance *instance;
    assert_ok(cvd_instance_plan(&instance, model, engine, tuner, &options, &err), &err);
    return instance;
}

static cvd_instance *start(cvd_instance *instance)
{
    assert_ok(cvd_instance_start(instance, &err), &err);
    return instance;
}

static void infer(cvd_instance *instance, uint64_t seed)
{
    call c;
    call_begin(&c, instance, 1, seed);
    ck_assert_int_eq(call_submit(&c), CVD_OK);
    call_finish(&c);
}

static uint64_t allocations(void)
{
    return cvd_device_allocations(device, CVD_MEMORY_DEVICE) +
           cvd_device_allocations(device, CVD_MEMORY_PINNED);
}

static size_t weight_bytes(const cvd_instance *instance)
{
    return cvd_instance_describe(instance)->memory_bytes[CVD_FOR_WEIGHTS];
}

typedef struct {
    cvd_instance *instance;
    pthread_t threads[3];
    atomic_int calls;
    atomic_bool stopping;
} traffic;

static void *keep_calling(void *argument)
{
    traffic *load = argument;
    while (!load->stopping)
        infer(load->instance, (uint64_t)load->calls++);
    return NULL;
}

static void begin_traffic(traffic *load, cvd_instance *instance)
{
    *load = (traffic){.instance = instance};
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(pthread_create(&load->threads[i], NULL, keep_calling, load), 0);
    while (load->calls < 10)
        sched_yield();
}

static void end_traffic(traffic *load)
{
    load->stopping = true;
    for (int i = 0; i < 3; i++)
        pthread_join(load->threads[i], NULL);
}

START_TEST(models_that_start_together_share_the_largest_arena)
{
    cvd_instance *small = plan(make_model(0)), *large = plan(make_model(16));
    start(small);
    start(large);
    ck_assert_uint_lt(cvd_instance_needs(small).device_bytes,
                      cvd_instance_needs(large).device_bytes);
    ck_assert_uint_eq(cvd_engine_read_memory(engine).device_bytes,
                      2 * cvd_instance_needs(large).device_bytes);
    ck_assert_int_eq(spy_read().stream_count, 2);
    for (uint64_t seed = 0; seed < 12; seed++)
        infer(seed % 4 < 2 ? small : large, seed);
    cvd_instance_release(small);
    cvd_instance_release(large);
}
END_TEST

START_TEST(larger_models_come_and_go_beside_one_that_serves)
{
    cvd_instance *serving = start(plan(make_model(0)));
    const cvd_engine_memory before = cvd_engine_read_memory(engine);
    traffic load;
    begin_traffic(&load, serving);
    for (int round = 0; round < 12; round++) {
        options.workers = 1 + round % 3;
        cvd_instance *later = start(plan(make_model(16)));
        ck_assert_uint_gt(cvd_engine_read_memory(engine).device_bytes, before.device_bytes);
        infer(later, (uint64_t)round);
        cvd_instance_release(later);
    }
    end_traffic(&load);
    ck_assert_uint_eq(cvd_engine_read_memory(engine).device_bytes, before.device_bytes);
    ck_assert_uint_eq(cvd_engine_read_memory(engine).pinned_bytes, before.pinned_bytes);
    cvd_instance_release(serving);
}
END_TEST

START_TEST(shapes_share_the_weights_that_are_equal)
{
    cvd_instance *alone = start(plan(make_model(2)));
    size_t bytes[2];
    for (int differs = 0; differs < 2; differs++) {
        cvd_model *model = make_model(2);
        model->next_shape = make_model(2);
        /* The first shape then computes other outputs, which the second must not. */
        model->graph->layers[0].bias[0] = (float)differs;
        cvd_instance *both = start(plan(model));
        infer(cvd_instance_next_shape(both), 1);
        bytes[differs] = weight_bytes(both);
        cvd_instance_release(both);
    }
    /* Each shape has its own gain and bias for the 3 channels of 2 inputs. */
    ck_assert_uint_eq(bytes[0], weight_bytes(alone) + sizeof(float) * 2 * 2 * 3);
    ck_assert_uint_gt(bytes[1], bytes[0]);
    cvd_instance_release(alone);
}
END_TEST

static int plan_batches(const cvd_model *model, int max_batch, cvd_plan *plans)
{
    int batches[CVD_MAX_BUCKETS];
    const int count = cvd_bucket_sizes(model->graph, max_batch, batches);
    const cvd_tuning_job job = cvd_instance_job(model, &options, batches, count);
    assert_ok(cvd_tuner_plan(tuner, &job, plans, &err), &err);
    return count;
}

static cvd_status add_shape(cvd_instance **out, cvd_instance *instance, int images, int max_batch)
{
    cvd_model *model = make_model(images);
    cvd_plan plans[CVD_MAX_BUCKETS];
    return cvd_instance_add_shape(out, instance, model, plans,
                                  plan_batches(model, max_batch, plans), &err);
}

START_TEST(shapes_are_added_while_serving_and_without_allocating)
{
    options.spare_weight_bytes = 16 << 10;
    cvd_instance *instance = plan(make_model(0)), *shape;
    cvd_model *largest = make_model(16);
    cvd_plan room;
    plan_batches(largest, 1, &room);
    assert_ok(cvd_instance_make_room(instance, largest->graph, &room, 1, &err), &err);
    cvd_plan_free(&room);
    cvd_model_destroy(largest);
    start(instance);
    const uint64_t before = allocations();
    traffic load;
    begin_traffic(&load, instance);
    for (int round = 0; round < 64; round++) {
        assert_ok(add_shape(&shape, instance, 1 + round % 16, 1), &err);
        infer(shape, (uint64_t)round);
        ck_assert(!cvd_instance_remove_shape(cvd_instance_retain(shape)));
        cvd_instance_release(shape);
        ck_assert(cvd_instance_remove_shape(shape));
    }
    ck_assert_int_eq(add_shape(&shape, instance, 256, 1), CVD_ENOMEM);
    assert_ok(add_shape(&shape, instance, 0, 256), &err);
    const cvd_instance_info *info = cvd_instance_describe(shape);
    ck_assert_int_eq(info->plans[info->bucket_count - 1].batch, 16);
    infer(shape, 1);
    end_traffic(&load);
    ck_assert_uint_eq(allocations(), before);
    cvd_instance_release(instance);
}
END_TEST

START_TEST(a_request_that_is_larger_than_any_bucket_runs_in_parts)
{
    options.max_batch = 16;
    options.max_queue = 256;
    cvd_instance *instance = start(plan(make_model(0))), *shape;
    assert_ok(add_shape(&shape, instance, 0, 3), &err);
    call calls[16];
    for (int i = 0; i < 16; i++) {
        call_begin(&calls[i], shape, 16 - i, (uint64_t)i);
        ck_assert_int_eq(call_submit(&calls[i]), CVD_OK);
    }
    for (int i = 0; i < 16; i++)
        ck_assert_int_le(call_finish(&calls[i]), 3);

    spy_fail_next_run();
    call_begin(calls, shape, 16, 0);
    ck_assert_int_eq(call_submit(calls), CVD_OK);
    ck_assert_ptr_nonnull(call_wait(calls)->error);
    call_end(calls);
    ck_assert_int_eq(cvd_instance_waiting_rows(instance), 0);
    cvd_instance_release(instance);
}
END_TEST

START_TEST(rows_beyond_the_staging_are_still_served)
{
    enum { CALLS = 40 };
    use_engine((cvd_engine_options){.staging_bytes = 4096});
    cvd_instance *instance = start(plan(make_model(0)));
    call calls[CALLS];
    spy_hold();
    for (int i = 0; i < CALLS; i++) {
        call_begin(&calls[i], instance, 1, (uint64_t)i);
        ck_assert_int_eq(call_submit(&calls[i]), CVD_OK);
    }
    spy_let_go();
    for (int i = 0; i < CALLS; i++)
        call_finish(&calls[i]);
    ck_assert_int_gt(spy_read().rows_unpinned, 0);
    cvd_instance_release(instance);
}
END_TEST

static atomic_int times_asked;
static atomic_bool room_is_free;

static bool has_room(void *context)
{
    (void)context;
    times_asked++;
    return room_is_free;
}

static void on_done(void *context)
{
    sem_post(&((call *)context)->done);
}

START_TEST(a_result_without_room_pauses_its_own_model_alone)
{
    options.workers = 1;
    cvd_instance *paused = start(plan(make_model(0))), *other = start(plan(make_model(0)));
    call parked, behind;
    call_begin(&parked, paused, 1, 1);
    const cvd_submission submission = {.done = on_done, .has_room = has_room, .context = &parked};
    assert_ok(cvd_request_submit(parked.request, &submission, &err), &err);
    while (times_asked < 2)
        sched_yield();
    call_begin(&behind, paused, 1, 2);
    ck_assert_int_eq(call_submit(&behind), CVD_OK);
    for (uint64_t seed = 0; seed < 10; seed++)
        infer(other, seed);
    ck_assert_int_eq(cvd_instance_waiting_rows(paused), 1);
    room_is_free = true;
    call_finish(&parked);
    call_finish(&behind);
    cvd_instance_release(paused);
    cvd_instance_release(other);
}
END_TEST

static bool evict(void *context, size_t held_bytes, size_t wanted_bytes)
{
    (void)held_bytes;
    ck_assert_uint_gt(wanted_bytes, 0);
    cvd_instance **victim = context;
    const bool found = *victim;
    cvd_instance_release(*victim);
    *victim = NULL;
    return found;
}

START_TEST(a_full_weight_heap_asks_for_room)
{
    use_engine((cvd_engine_options){.weight_bytes = 1 << 20});
    cvd_instance *victim = start(plan(make_model(0)));
    const size_t one_model = cvd_engine_read_memory(engine).weight_heap_used_bytes;
    const cvd_needs needs = cvd_instance_needs(victim);
    cvd_instance_release(victim);

    use_engine((cvd_engine_options){.weight_bytes = one_model * 3 / 2});
    assert_ok(cvd_engine_reserve(engine, &needs, options.workers, &err), &err);
    const uint64_t before = allocations();
    victim = start(plan(make_model(0)));
    options.make_room = evict;
    options.room_context = &victim;
    cvd_instance *second = start(plan(make_model(0))), *third = plan(make_model(0));
    ck_assert_ptr_null(victim);
    ck_assert_int_eq(cvd_instance_start(third, &err), CVD_ENOMEM);
    infer(second, 1);
    ck_assert_uint_eq(allocations(), before);
    cvd_instance_release(third);
    cvd_instance_release(second);
}
END_TEST

START_TEST(memory_that_the_host_lacks_is_an_error)
{
    use_engine((cvd_engine_options){.staging_bytes = (size_t)1 << 46});
    cvd_instance *instance = plan(make_model(0));
    ck_assert_int_eq(cvd_instance_start(instance, &err), CVD_ENOMEM);
    ck_assert_ptr_nonnull(strstr(err.text, "67108864.0 MiB of pinned memory are needed"));
    ck_assert_ptr_nonnull(strstr(err.text, "the host or its cgroup has only"));
    cvd_instance_release(instance);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("sharing");
    TCase *tests = tcase_create("sharing");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, models_that_start_together_share_the_largest_arena);
    tcase_add_test(tests, larger_models_come_and_go_beside_one_that_serves);
    tcase_add_test(tests, shapes_share_the_weights_that_are_equal);
    tcase_add_test(tests, shapes_are_added_while_serving_and_without_allocating);
    tcase_add_test(tests, a_request_that_is_larger_than_any_bucket_runs_in_parts);
    tcase_add_test(tests, rows_beyond_the_staging_are_still_served);
    tcase_add_test(tests, a_result_without_room_pauses_its_own_model_alone);
    tcase_add_test(tests, a_full_weight_heap_asks_for_room);
    tcase_add_test(tests, memory_that_the_host_lacks_is_an_error);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
