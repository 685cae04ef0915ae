#include "server/core/call.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "formats/samples/sample.h"
#include "server/core/limits.h"
#include "server/core/shared_tensors.h"
#include "server/kserve/file_tensor.h"
#include "server/kserve/number.h"
#include "server/kserve/prediction.h"
#include "server/kserve/request_parser.h"
#include "server/kserve/response_writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cvd_inference {
    cvd_registered_model *entry;
    cvd_instance *instance; /* until the reply is encoded, so that a slow reader holds no model */
    int64_t version;
    cvd_checkpoint caller;
    cvd_region_claims claims;
    cvd_request_parser *decoder; /* on the infer route */
    cvd_prediction *prediction;  /* on the predict route, with its body until that is decoded */
    cvd_text body;
    cvd_request *request; /* from the end of the JSON until the reply is encoded */
    int64_t body_limit_bytes;
    int bucket, files_begun;
    int64_t waited_ns; /* for a thread to decode it, which counts against the timeout */
    int64_t result_ns; /* when its result began to wait for room or a helper */
    int64_t started_ns, duration_ns, stages_ns[CVD_STAGE_COUNT];
};

static const cvd_request_header *envelope_of(const cvd_inference *inference)
{
    return inference->prediction ? cvd_prediction_envelope(inference->prediction)
                                 : cvd_request_parser_envelope(inference->decoder);
}

/* 0 for none. */
static int64_t timeout_ns(const cvd_inference *inference)
{
    const int64_t own_us = envelope_of(inference)->timeout_us;
    return own_us ? own_us * 1000 : cvd_instance_describe(inference->instance)->options.timeout_ns;
}

static cvd_status check_timeout(const cvd_inference *inference, int64_t spent_ns, const char *when,
                                cvd_error *err)
{
    const int64_t limit_ns = timeout_ns(inference);
    if (limit_ns == 0 || spent_ns < limit_ns)
        return CVD_OK;
    return cvd_fail(err, CVD_EBUSY, "the timeout of %g ms passed %s", (double)limit_ns / 1e6, when);
}

static cvd_status check_wait(const cvd_inference *inference, cvd_error *err)
{
    return check_timeout(inference, inference->waited_ns, "in the wait for a decoder", err);
}

/* A file waits for those before it as it does for a decoder. */
static cvd_status check_next_file(void *context, cvd_error *err)
{
    cvd_inference *inference = context;
    if (inference->files_begun++ == 0)
        return CVD_OK;
    CVD_TRY(cvd_checkpoint_pass(inference->caller, err));
    if (inference->bucket > 0) /* a prediction also asks while its reply is written */
        return CVD_OK;
    const int64_t *stages_ns = inference->stages_ns;
    const int64_t arrived_ns =
        inference->started_ns + stages_ns[CVD_STAGE_RECEIVE] + stages_ns[CVD_STAGE_DECODE];
    return check_timeout(inference, cvd_now_ns() - arrived_ns, "while earlier files were decoded",
                         err);
}

static void skip_unwanted_outputs(const cvd_inference *inference,
                                  const cvd_request_header *envelope)
{
    const cvd_graph *graph = cvd_instance_describe(inference->instance)->model->graph;
    for (int port = 0; port < graph->output_count; port++) {
        bool wanted = false;
        for (int i = 0; i < envelope->output_count; i++)
            wanted |= envelope->outputs[i].port == port;
        if (!wanted)
            cvd_request_skip_output(inference->request, port);
    }
}

static cvd_status create_request(cvd_inference *inference, const cvd_model *shape,
                                 const cvd_request_header *envelope, cvd_error *err)
{
    inference->instance = cvd_instance_for_shape(inference->instance, shape);
    CVD_TRY(cvd_request_create(&inference->request, inference->instance, envelope->rows, err));
    for (int i = 0; i < envelope->input_count; i++) {
        const cvd_sent_input *input = &envelope->inputs[i];
        cvd_request_set_input(inference->request, input->port, input->type, input->channels_last);
    }
    skip_unwanted_outputs(inference, envelope);
    return CVD_OK;
}

/* If there are only files, the shape is chosen once they have come. */
static cvd_status begin_request(void *context, const cvd_request_header *envelope, cvd_error *err)
{
    cvd_inference *inference = context;
    CVD_TRY(cvd_shared_tensors_claim(&inference->claims, envelope, err));
    for (int i = 0; i < envelope->input_count; i++)
        if (envelope->inputs[i].file_count == 0)
            return create_request(inference, envelope->model, envelope, err);
    return CVD_OK;
}

static void write_input(void *context, int port, size_t offset_bytes, const void *bytes,
                        size_t count)
{
    const cvd_inference *inference = context;
    cvd_request_write(inference->request, port, offset_bytes, bytes, count);
}

static cvd_status allocate(cvd_inference **out, cvd_registered_model *entry, cvd_instance *instance,
                           cvd_checkpoint caller, cvd_error *err)
{
    cvd_inference *inference = calloc(1, sizeof *inference);
    if (!inference) {
        cvd_instance_release(instance);
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    }
    inference->started_ns = cvd_now_ns();
    inference->entry = entry;
    inference->caller = caller;
    inference->instance = instance;
    inference->version = cvd_instance_describe(instance)->model->version;
    *out = inference;
    return CVD_OK;
}

cvd_status cvd_inference_create(cvd_inference **out, cvd_registered_model *entry,
                                cvd_instance *instance, cvd_checkpoint caller, cvd_regions *regions,
                                const char *json_length, cvd_error *err)
{
    cvd_inference *inference;
    CVD_TRY(allocate(&inference, entry, instance, caller, err));
    const cvd_instance_info *info = cvd_instance_describe(instance);
    const cvd_request_parser_options options = {.model = info->model,
                                                .max_batch = info->options.max_batch,
                                                .json_length = json_length,
                                                .begin = begin_request,
                                                .write = write_input,
                                                .context = inference,
                                                .checkpoint = caller};
    inference->claims = cvd_claims_begin(regions);
    inference->body_limit_bytes = cvd_body_limit_bytes(options.model, options.max_batch);
    const cvd_status status = cvd_request_parser_create(&inference->decoder, &options, err);
    if (status)
        cvd_inference_destroy(inference);
    else
        *out = inference;
    return status;
}

cvd_status cvd_inference_create_for_files(cvd_inference **out, cvd_registered_model *entry,
                                          cvd_instance *instance, cvd_checkpoint caller,
                                          const char *top, cvd_error *err)
{
    cvd_inference *inference;
    CVD_TRY(allocate(&inference, entry, instance, caller, err));
    const cvd_instance_info *info = cvd_instance_describe(instance);
    int64_t count = CVD_DEFAULT_TOP;
    if (top && !cvd_count_parse(top, &count)) {
        cvd_error_set(err, CVD_EINVAL,
                      "top is \"%.40s\", expected a number of classes, or 0 for the tensors", top);
    } else if (cvd_prediction_create(&inference->prediction, info->model, info->options.max_batch,
                                     count, err) == CVD_OK) {
        cvd_prediction_set_checkpoint(inference->prediction,
                                      (cvd_checkpoint){check_next_file, inference});
        *out = inference;
        return CVD_OK;
    }
    cvd_inference_destroy(inference);
    return err->status;
}

void cvd_inference_destroy(cvd_inference *inference)
{
    if (!inference)
        return;
    cvd_request_destroy(inference->request);
    cvd_request_parser_destroy(inference->decoder);
    cvd_prediction_destroy(inference->prediction);
    cvd_text_free(&inference->body);
    cvd_claims_release(&inference->claims);
    cvd_instance_release(inference->instance);
    free(inference);
}

bool cvd_inference_has_files(const cvd_inference *inference)
{
    return inference->prediction || cvd_request_parser_has_files(inference->decoder);
}

int cvd_inference_max_queue(const cvd_inference *inference)
{
    return cvd_instance_describe(inference->instance)->options.max_queue;
}

int64_t cvd_inference_body_limit_bytes(const cvd_inference *inference)
{
    if (inference->prediction)
        return CVD_MAX_FILES_BYTES;
    return inference->body_limit_bytes +
           (cvd_inference_has_files(inference) ? CVD_MAX_BASE64_BYTES : 0);
}

int64_t cvd_inference_held_bytes(const cvd_inference *inference)
{
    return inference->prediction ? (int64_t)inference->body.length
                                 : cvd_request_parser_held_bytes(inference->decoder);
}

/* What a body that is no JSON is instead, if its first bytes tell. */
static const char *name_mistake(const char *bytes, size_t count)
{
    if (cvd_sample_format(bytes, count))
        return "a file, which only the model's /predict takes";
    if (count >= 2 && memcmp(bytes, "\x1f\x8b", 2) == 0)
        return "still in gzip; compress it once, and send Content-Encoding: gzip";
    if (count >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
        return "in UTF-16, and JSON must be in UTF-8";
    return NULL;
}

cvd_status cvd_inference_feed(cvd_inference *inference, const char *bytes, size_t count,
                              cvd_error *err)
{
    if (inference->prediction) {
        cvd_text_append(&inference->body, bytes, count);
        return inference->body.failed ? cvd_fail(err, CVD_ENOMEM, "out of host memory") : CVD_OK;
    }
    const int64_t start_ns = cvd_now_ns();
    const bool is_first = cvd_request_parser_pending_bytes(inference->decoder) == 0;
    const cvd_status status = cvd_request_parser_feed(inference->decoder, bytes, count, err);
    const char *mistake = status == CVD_EINVAL && is_first ? name_mistake(bytes, count) : NULL;
    if (mistake)
        return cvd_wrap(err, "the body is %s", mistake);
    CVD_TRY(status);
    inference->stages_ns[CVD_STAGE_DECODE] += cvd_now_ns() - start_ns;
    return CVD_OK;
}

static const cvd_model *model_of(const cvd_inference *inference)
{
    return cvd_instance_describe(inference->instance)->model;
}

/* A body that names shared memory is short, so the model's inputs say how much may lie there. */
bool cvd_inference_end_is_slow(const cvd_inference *inference)
{
    enum { QUICK_JSON_BYTES = 256 << 10, QUICK_SHARED_ELEMENTS = 1 << 20 };
    const int64_t pending_bytes = cvd_request_parser_pending_bytes(inference->decoder);
    return pending_bytes > QUICK_JSON_BYTES ||
           (inference->claims.regions && pending_bytes > 0 &&
            inference->body_limit_bytes / CVD_BODY_BYTES_PER_ELEMENT > QUICK_SHARED_ELEMENTS);
}

cvd_reply_cost cvd_inference_reply_cost(const cvd_inference *inference, bool compressed)
{
    return cvd_reply_cost_of(model_of(inference)->graph, envelope_of(inference), compressed);
}

static void order_colours(cvd_request *request, const cvd_port *port, const cvd_sent_input *input)
{
    cvd_frame frame;
    if (input->type != CVD_U8 || !cvd_port_reverses_bytes(port) ||
        !cvd_frame_of(&port->shape, &port->preprocessing, &frame) || frame.channels != CVD_COLOURS)
        return;
    /* The request's channels_last moves the port's second axis to the end, whatever that means. */
    const size_t height = (size_t)frame.height, area = height * (size_t)frame.width;
    const size_t step = input->channels_last ? (frame.channels_last ? height : 1)
                                             : (frame.channels_last ? 1 : area);
    cvd_request_reverse_colours(request, input->port, step);
}

static cvd_status end_tensors(cvd_inference *inference, cvd_error *err)
{
    CVD_TRY(cvd_request_parser_finish(inference->decoder, err));
    CVD_TRY(check_wait(inference, err));
    const cvd_request_header *envelope = envelope_of(inference);
    if (!inference->request)
        CVD_TRY(create_request(inference, cvd_file_tensor_choose_shape(envelope->model, envelope),
                               envelope, err));
    const cvd_graph *graph = model_of(inference)->graph;
    CVD_TRY(cvd_shared_outputs_check(graph, envelope, err));
    const cvd_checkpoint between_files = {check_next_file, inference};
    for (int i = 0; i < envelope->input_count; i++) {
        const cvd_sent_input *input = &envelope->inputs[i];
        if (input->file_count > 0
                ? cvd_file_tensor_decode(inference->request, graph, input->port, &input->files,
                                         input->file_count, between_files, err)
                : cvd_shared_input_read(&inference->claims, input, inference->request, err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[input->port].name);
        order_colours(inference->request, &graph->inputs[input->port], input);
    }
    cvd_request_parser_drop_files(inference->decoder);
    return CVD_OK;
}

static cvd_status end_files(cvd_inference *inference, cvd_error *err)
{
    cvd_prediction *prediction = inference->prediction;
    CVD_TRY(check_wait(inference, err));
    CVD_TRY(cvd_prediction_add_body(prediction, inference->body.data, inference->body.length, err));
    cvd_text_free(&inference->body);
    CVD_TRY(cvd_prediction_finish(prediction, err));
    const cvd_request_header *envelope = envelope_of(inference);
    CVD_TRY(create_request(inference, envelope->model, envelope, err));
    cvd_prediction_fill(prediction, inference->request, 0, envelope->rows);
    return CVD_OK;
}

void cvd_inference_note_arrival(cvd_inference *inference)
{
    int64_t *stages_ns = inference->stages_ns;
    stages_ns[CVD_STAGE_RECEIVE] =
        cvd_now_ns() - inference->started_ns - stages_ns[CVD_STAGE_DECODE];
}

void cvd_inference_note_turn(cvd_inference *inference)
{
    const int64_t *stages_ns = inference->stages_ns;
    inference->waited_ns = cvd_now_ns() - inference->started_ns - stages_ns[CVD_STAGE_RECEIVE] -
                           stages_ns[CVD_STAGE_DECODE];
}

cvd_status cvd_inference_end_body(cvd_inference *inference, cvd_error *err)
{
    int64_t *stages_ns = inference->stages_ns;
    CVD_TRY((inference->prediction ? end_files : end_tensors)(inference, err));
    stages_ns[CVD_STAGE_DECODE] =
        cvd_now_ns() - inference->started_ns - stages_ns[CVD_STAGE_RECEIVE];
    return CVD_OK;
}

cvd_status cvd_inference_submit(cvd_inference *inference, cvd_submission submission, cvd_error *err)
{
    const int64_t limit_ns = timeout_ns(inference);
    submission.priority = (uint64_t)envelope_of(inference)->priority;
    submission.deadline_ns = limit_ns ? cvd_now_ns() + limit_ns - inference->waited_ns : 0;
    return cvd_request_submit(inference->request, &submission, err);
}

bool cvd_inference_has_failed(const cvd_inference *inference)
{
    return cvd_request_result(inference->request)->error != NULL;
}

void cvd_inference_note_result(cvd_inference *inference)
{
    inference->result_ns = cvd_now_ns();
}

cvd_status cvd_inference_check_result_wanted(const cvd_inference *inference, cvd_error *err)
{
    CVD_TRY(cvd_checkpoint_pass(inference->caller, err));
    const int64_t earlier_ns =
        inference->waited_ns + cvd_request_result(inference->request)->queue_ns;
    return check_timeout(inference, earlier_ns + cvd_now_ns() - inference->result_ns,
                         "while the result waited to be written", err);
}

/* Logs the 1st, the 10th, the 100th and so on. */
static void note_non_finite(const cvd_inference *inference)
{
    const uint64_t count =
        cvd_counters_note(inference->entry->stats, inference->version, CVD_NON_FINITE_REPLY);
    uint64_t leading = count;
    while (leading > 0 && leading % 10 == 0)
        leading /= 10;
    const cvd_precision precision = cvd_instance_describe(inference->instance)->options.precision;
    if (leading == 1)
        cvd_log_warning("model %s: NaN or an infinity in a reply (%" PRIu64 " so far); %s",
                        inference->entry->name, count, cvd_non_finite_hint(precision));
}

cvd_status cvd_inference_reply(cvd_inference *inference, cvd_text *body, size_t *json_bytes,
                               cvd_error *err)
{
    const cvd_result *result = cvd_request_result(inference->request);
    if (result->error) {
        *err = *result->error;
        return cvd_wrap(err, "run %s", inference->entry->name);
    }
    inference->stages_ns[CVD_STAGE_QUEUE] = result->queue_ns;
    inference->stages_ns[CVD_STAGE_COMPUTE] = result->compute_ns;
    inference->bucket = result->bucket;
    if (result->non_finite)
        note_non_finite(inference);
    CVD_TRY(cvd_shared_outputs_write(&inference->claims, model_of(inference)->graph,
                                     envelope_of(inference), result->outputs, inference->caller,
                                     err));
    cvd_claims_release(&inference->claims);
    const cvd_served_model served = {inference->entry->name, model_of(inference)->version};
    if (inference->prediction) {
        cvd_prediction_encode(inference->prediction, body, result->outputs);
        *json_bytes = body->length;
    } else {
        *json_bytes = cvd_encode_inference(body, &served, model_of(inference),
                                           envelope_of(inference), result->outputs);
    }
    cvd_request_destroy(inference->request);
    inference->request = NULL;
    cvd_instance_release(inference->instance);
    inference->instance = NULL;
    if (!body->failed)
        return CVD_OK;
    CVD_TRY(cvd_checkpoint_pass(inference->caller, err)); /* which also makes an encoder give up */
    return cvd_fail(err, CVD_ENOMEM, "out of host memory for the reply");
}

const int64_t *cvd_inference_stages_ns(const cvd_inference *inference)
{
    return inference->stages_ns;
}

int64_t cvd_inference_sent(cvd_inference *inference)
{
    const int64_t now_ns = cvd_now_ns(), duration_ns = now_ns - inference->started_ns;
    /* Sending is whatever the other stages leave, so that the five add up to the duration. */
    int64_t left_ns = duration_ns;
    for (int stage = 0; stage < CVD_STAGE_SEND; stage++)
        left_ns -= inference->stages_ns[stage];
    inference->stages_ns[CVD_STAGE_SEND] = left_ns > 0 ? left_ns : 0;
    cvd_counters_time(inference->entry->stats, inference->version, now_ns, duration_ns,
                      inference->stages_ns);
    inference->duration_ns = duration_ns;
    return duration_ns;
}

void cvd_inference_log_slow(const cvd_inference *inference, const char *request_id)
{
    const cvd_request_header *envelope = envelope_of(inference);
    const int64_t *stages_ns = inference->stages_ns;
    char id[CVD_MAX_REQUEST_ID_BYTES + 1];
    snprintf(id, sizeof id, "%s", envelope->id ? envelope->id : "");
    const cvd_log_field fields[] = {
        {"request_id", .text = request_id},
        {"id", .text = id},
        {"model", .text = inference->entry->name},
        {"rows", .number = envelope->rows},
        {"batch", .number = inference->bucket},
        {"total_ms", .number = (double)inference->duration_ns / 1e6},
        {"receive_ms", .number = (double)stages_ns[CVD_STAGE_RECEIVE] / 1e6},
        {"decode_ms", .number = (double)stages_ns[CVD_STAGE_DECODE] / 1e6},
        {"queue_ms", .number = (double)stages_ns[CVD_STAGE_QUEUE] / 1e6},
        {"compute_ms", .number = (double)stages_ns[CVD_STAGE_COMPUTE] / 1e6},
        {"send_ms", .number = (double)stages_ns[CVD_STAGE_SEND] / 1e6},
    };
    cvd_log_fields("slow request", fields, CVD_COUNT(fields));
}

bool cvd_inference_was_dropped(const cvd_inference *inference)
{
    const cvd_error *error =
        inference->request ? cvd_request_result(inference->request)->error : NULL;
    return error && error->status == CVD_ECANCELED;
}
