/* Drives calls through a real engine with a codec that has no wire format at all. */
#include "server/core/call.h"

#include "cpu/cpu.h"
#include "runner.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const float sent[] = {-1, 2, 3, -4}, rectified[] = {0, 2, 3, 0};

static cvd_device *device;
static cvd_tuner *tuner;
static cvd_service service;
static int sockets[2];
static sem_t finished;
static cvd_call call;

static cvd_status decode(cvd_call *unused)
{
    (void)unused;
    return CVD_OK;
}

static void encode(cvd_call *c, const cvd_model *model, const cvd_output *outputs)
{
    (void)model;
    cvd_text_append(&c->reply, outputs[0].data, cvd_output_bytes(&outputs[0]));
}

static void discard(cvd_call *unused)
{
    (void)unused;
}

static void done(cvd_call *unused)
{
    (void)unused;
    sem_post(&finished);
}

/* The model gives y = ReLU(x), for x of [N, 2]. */
static void publish_model(cvd_error *err)
{
    cvd_model *model = calloc(1, sizeof *model);
    ck_assert_ptr_nonnull(model);
    *model = (cvd_model){.name = strdup("relu"), .version = 1};
    const cvd_operation relu = {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU};
    int x, y;
    assert_ok(cvd_graph_create(&model->graph, true, err), err);
    assert_ok(cvd_graph_add_input(model->graph, "x", &(cvd_shape){2, {CVD_BATCH, 2}}, &x, err),
              err);
    assert_ok(cvd_graph_add_layer(model->graph, "y", &relu, &x, 1, NULL, &y, err), err);
    assert_ok(cvd_graph_add_output(model->graph, "y", y, err), err);
    const cvd_instance_options options = {.precision = CVD_FP32,
                                          .tuning = CVD_TUNING_HEURISTIC,
                                          .max_batch = 2,
                                          .max_queue = 2,
                                          .workers = 1};
    cvd_instance *instance;
    assert_ok(cvd_instance_create(&instance, model, &device, 1, tuner, &options, err), err);
    cvd_registry_publish(&service.registry, service.registry.first, instance);
    cvd_instance_release(instance);
}

static void set_up(void)
{
    static const cvd_codec codec = {decode, encode, discard, done, NULL};
    static const cvd_tuner_options no_cache = {0};
    cvd_error err;
    service = (cvd_service){0};
    assert_ok(cvd_cpu_backend.open(&device, &(cvd_device_options){.threads = 1}, &err), &err);
    assert_ok(cvd_tuner_open(&tuner, device, &no_cache, &err), &err);
    assert_ok(cvd_registry_fill(&service.registry, &(cvd_served_model){"relu", 1}, 1, &err), &err);
    assert_ok(cvd_admission_create(&service.admission, 1 << 20, &err), &err);
    assert_ok(cvd_thread_pool_create(&service.decoders, "decoder", 1, &err), &err);
    cvd_connections_init(&service.connections, 0);
    publish_model(&err);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    sem_init(&finished, 0, 0);
    call =
        (cvd_call){.service = &service,
                   .codec = &codec,
                   .connection = cvd_connections_add(&service.connections, NULL, sockets[0], NULL),
                   .entry = service.registry.first,
                   .version = 1,
                   .wanted_version = CVD_LATEST_VERSION,
                   .is_inference = true};
}

static void tear_down(void)
{
    cvd_connections_remove(&service.connections, call.connection);
    close(sockets[0]);
    close(sockets[1]);
    cvd_thread_pool_destroy(service.decoders);
    cvd_registry_free(&service.registry);
    cvd_admission_destroy(service.admission);
    cvd_tuner_close(tuner);
    cvd_device_close(device);
}

static cvd_status begin(int64_t rows, uint64_t timeout_us)
{
    const cvd_input_descriptor input = {.name = "x",
                                        .datatype = "FP32",
                                        .shape = {2, {rows, 2}},
                                        .is_raw = true,
                                        .raw_bytes = rows * 8};
    const cvd_call_descriptor descriptor = {
        .inputs = &input, .input_count = 1, .timeout_us = timeout_us};
    ck_assert(cvd_call_open(&call));
    return cvd_call_begin(&call, &descriptor, &call.error);
}

/* The first piece ends inside an element. */
static void write_tensor(void)
{
    cvd_call_write(&call, sent, 5);
    cvd_call_write(&call, (const char *)sent + 5, sizeof sent - 5);
}

static void finish(void)
{
    sem_wait(&finished);
    cvd_call_resume(&call);
    cvd_call_reply(&call);
}

static void run(bool on_decoder)
{
    ck_assert(cvd_call_submit(&call, on_decoder, 0));
    finish();
}

/* However a call ends, it is counted once and leaves nothing held. */
static void close_as(cvd_outcome expected)
{
    ck_assert_msg(call.outcome == expected, "outcome %d: %s", call.outcome, call.error.text);
    cvd_call_count(&call);
    cvd_call_close(&call, true);
    cvd_counters_snapshot counted;
    cvd_counters_read(call.entry->counters, 0, &counted);
    for (cvd_outcome outcome = 0; outcome < CVD_OUTCOME_COUNT; outcome++)
        ck_assert_uint_eq(counted.outcomes[outcome], outcome == expected);
    ck_assert_uint_eq(counted.duration.count, expected == CVD_ANSWERED);
    ck_assert_int_eq(cvd_admission_held_bytes(service.admission), 0);
    ck_assert_int_eq(cvd_admission_drain(service.admission, 0, 0).accepted, 0);
}

START_TEST(tensors_are_answered_inline_and_on_a_decoder)
{
    assert_ok(begin(2, 0), &call.error);
    write_tensor();
    ck_assert(cvd_call_note_piece(&call, call.started_ns, 100));
    ck_assert_int_eq(cvd_admission_held_bytes(service.admission), sizeof sent + 100);
    run(_i);
    ck_assert_uint_eq(call.reply.length, sizeof rectified);
    ck_assert_mem_eq(call.reply.data, rectified, sizeof rectified);
    close_as(CVD_ANSWERED);
}
END_TEST

START_TEST(descriptors_are_checked_against_the_model)
{
    ck_assert_int_eq(begin(3, 0), CVD_EINVAL);
    ck_assert_str_eq(call.error.text,
                     "input \"x\": the batch size is 3, expected 1 to 2 (--max-batch)");
    cvd_call_fail(&call);
    close_as(CVD_BAD_REQUEST);
}
END_TEST

START_TEST(an_input_that_is_cut_short_is_not_run)
{
    assert_ok(begin(2, 0), &call.error);
    cvd_call_write(&call, sent, sizeof sent - 1);
    run(false);
    close_as(CVD_BAD_REQUEST);
}
END_TEST

START_TEST(a_cancel_or_a_hang_up_drops_the_work)
{
    assert_ok(begin(2, 0), &call.error);
    write_tensor();
    if (_i)
        cvd_call_cancel(&call);
    else
        shutdown(sockets[1], SHUT_WR);
    run(true);
    close_as(CVD_DROPPED);
}
END_TEST

static void occupy_decoder(void *release)
{
    sem_wait(release);
}

START_TEST(the_wait_for_a_decoder_counts_against_the_timeout)
{
    assert_ok(begin(2, 1000), &call.error);
    write_tensor();
    sem_t release;
    sem_init(&release, 0, 0);
    cvd_work earlier = {.run = occupy_decoder, .context = &release};
    cvd_thread_pool_post_in_lane(service.decoders, &call.entry->decoder_lane, &earlier);
    ck_assert(cvd_call_submit(&call, true, 0));
    usleep(2000);
    sem_post(&release);
    finish();
    close_as(CVD_TIMED_OUT);
}
END_TEST

START_TEST(a_draining_server_admits_nothing)
{
    cvd_admission_drain(service.admission, 0, 0);
    ck_assert(!cvd_call_open(&call));
    close_as(CVD_STOPPING);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("call");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, tensors_are_answered_inline_and_on_a_decoder, 0, 2);
    tcase_add_test(tests, descriptors_are_checked_against_the_model);
    tcase_add_test(tests, an_input_that_is_cut_short_is_not_run);
    tcase_add_loop_test(tests, a_cancel_or_a_hang_up_drops_the_work, 0, 2);
    tcase_add_test(tests, the_wait_for_a_decoder_counts_against_the_timeout);
    tcase_add_test(tests, a_draining_server_admits_nothing);
    Suite *suite = suite_create("server call");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
