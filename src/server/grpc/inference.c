/* ModelInfer and ModelStreamInfer: messages in and out of a call. */
#include "server/grpc/internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "server/kserve/number.h"

#include <inttypes.h>
#include <string.h>

/* A compressed message names its model in its first block, which zlib makes from about as many
 * bytes. */
enum { PEEKED_BYTES = 64 << 10 };

static int64_t most_elements(const cvd_instance *instance)
{
    const cvd_instance_info *info = cvd_instance_describe(instance);
    return cvd_max_input_elements(info->model, info->options.max_batch);
}

/* No sound request for this model is longer. The instance is NULL until it is loaded. */
static int64_t limit_for(const cvd_instance *instance)
{
    if (!instance)
        return CVD_MAX_WAITING_BYTES;
    return cvd_min(CVD_MAX_ENVELOPE_BYTES + CVD_MAX_FILES_BYTES +
                       most_elements(instance) * CVD_MESSAGE_BYTES_PER_ELEMENT,
                   CVD_MAX_MESSAGE_BYTES);
}

/* For a message that has not named its model yet. */
static int64_t limit_for_any(const cvd_registry *registry)
{
    int64_t limit_bytes = CVD_MAX_ENVELOPE_BYTES + CVD_MAX_FILES_BYTES;
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        if (instance || cvd_phase_takes_requests(entry->phase))
            limit_bytes = cvd_max(limit_bytes, limit_for(instance));
        cvd_instance_release(instance);
    }
    return limit_bytes;
}

static bool check_size(cvd_exchange *exchange, int64_t bytes, int64_t limit_bytes)
{
    const bool inflated = bytes != exchange->size;
    return bytes <= limit_bytes ||
           cvd_call_refuse(&exchange->call, CVD_TOO_LARGE,
                           "the %s %" PRId64 " bytes, expected at most %" PRId64
                           " for %s inputs at its largest batch",
                           inflated ? "inflated message has at least" : "message has", bytes,
                           limit_bytes,
                           exchange->call.entry ? "this model's" : "the largest model's");
}

static void keep_id(cvd_exchange *exchange, cvd_proto_span fields)
{
    const cvd_proto_span id = cvd_proto_find(fields, CVD_KEY_ID, &(bool){false}).bytes;
    if (exchange->method->repeats && id.size > 0)
        cvd_text_append(&exchange->id, id.data, id.size);
}

static bool open_call(cvd_exchange *exchange, const char *name, const char *version)
{
    cvd_call *call = &exchange->call;
    if (!cvd_method_find_model(call, name, version) || !cvd_call_open(call))
        return false;
    exchange->opened = true;
    exchange->limit_bytes = limit_for(call->instance);
    return check_size(exchange, exchange->size, exchange->limit_bytes);
}

/* A later field can only repeat the name, or say which version the first one meant. */
static cvd_status confirm_model(cvd_call *call, const cvd_infer_reader *reader, cvd_error *err)
{
    if (strcmp(reader->name, call->entry->name) != 0)
        return cvd_fail(err, CVD_EINVAL, "`model_name` is given twice, with different values");
    int64_t version = call->version;
    if (*reader->version && !cvd_count_parse(reader->version, &version))
        return cvd_fail(err, CVD_EINVAL, "the version is \"%s\", expected a number",
                        reader->version);
    if (version == call->version) {
        call->wanted_version = *reader->version ? version : call->wanted_version;
        return CVD_OK;
    }
    if (!cvd_registry_find(&call->service->registry, reader->name, version, err))
        return err->status;
    return cvd_fail(err, CVD_EINVAL, "`model_version` must come once, and before the inputs");
}

static cvd_status open_model(void *context, cvd_infer_reader *reader, cvd_error *err)
{
    cvd_exchange *exchange = context;
    cvd_call *call = &exchange->call;
    if (exchange->opened) {
        CVD_TRY(confirm_model(call, reader, err));
    } else {
        keep_id(exchange, (cvd_proto_span){reader->kept.data, reader->kept.length});
        if (!open_call(exchange, reader->name, reader->version))
            return err->status;
    }
    if (!reader->model && call->instance) {
        reader->model = cvd_instance_describe(call->instance)->model;
        reader->most_elements = most_elements(call->instance);
    }
    return CVD_OK;
}

static cvd_status begin_call(void *call, const cvd_call_descriptor *descriptor, bool again,
                             cvd_error *err)
{
    return (again ? cvd_call_amend : cvd_call_begin)(call, descriptor, err);
}

static void write_call(void *call, const char *bytes, size_t count)
{
    cvd_call_write(call, bytes, count);
}

static const cvd_infer_sink sink = {open_model, begin_call, write_call};

/* The sink may have refused the call already. */
static void fail(cvd_call *call)
{
    if (call->outcome == CVD_ANSWERED)
        cvd_call_fail(call);
}

void cvd_grpc_infer_open(cvd_exchange *exchange)
{
    exchange->reader = (cvd_infer_reader){
        .sink = &sink, .context = exchange, .size = exchange->compressed ? 0 : exchange->size};
    if (exchange->size > CVD_MAX_FILES_BYTES)
        check_size(exchange, exchange->size, limit_for_any(&exchange->call.service->registry));
}

/* After a failure the call has been refused. */
static cvd_status take_plain(void *context, const char *bytes, size_t count)
{
    cvd_exchange *exchange = context;
    cvd_call *call = &exchange->call;
    cvd_infer_reader *reader = &exchange->reader;
    const int64_t start_ns = cvd_now_ns();
    if (exchange->compressed &&
        !check_size(exchange, reader->received_bytes + (int64_t)count, exchange->limit_bytes))
        return call->error.status;
    if (cvd_infer_reader_feed(reader, bytes, count, &call->error)) {
        fail(call);
        return call->error.status;
    }
    /* The call's clock starts when its model is opened, which may be in this piece or a later one.
     */
    const int64_t since_ns = call->instance ? cvd_max(start_ns, call->started_ns) : cvd_now_ns();
    const int64_t held_bytes =
        (int64_t)reader->kept.length + (exchange->compressed ? exchange->size : 0);
    return cvd_call_note_piece(call, since_ns, held_bytes) ? CVD_OK : call->error.status;
}

/* One piece can inflate to a thousand times its size, so a compressed message is only kept here. */
void cvd_grpc_infer_take(cvd_exchange *exchange, const char *bytes, size_t count)
{
    if (!exchange->compressed) {
        take_plain(exchange, bytes, count);
        return;
    }
    cvd_text_append(&exchange->body, bytes, count);
    if (exchange->body.failed)
        cvd_call_refuse(&exchange->call, CVD_NO_MEMORY, "out of host memory");
    else
        cvd_call_hold(&exchange->call, (int64_t)exchange->body.length);
}

static cvd_status keep_first_block(void *start, const char *bytes, size_t count)
{
    cvd_text_append(start, bytes, count);
    return CVD_ECANCELED;
}

/* Models take turns at the decoders, so the name is needed before the rest is inflated there. */
static cvd_status open_compressed(cvd_exchange *exchange, cvd_text *start, cvd_error *err)
{
    cvd_infer_reader *reader = &exchange->reader;
    const cvd_text packed = {.data = exchange->body.data,
                             .length = (size_t)cvd_min(exchange->size, PEEKED_BYTES)};
    const cvd_status status =
        cvd_text_inflate(&packed, (cvd_checkpoint){0}, keep_first_block, start, err);
    if (status != CVD_OK && status != CVD_ECANCELED)
        return status;
    const cvd_proto_span fields = {start->data, start->length};
    const cvd_proto_span name = cvd_proto_find(fields, CVD_KEY_MODEL_NAME, &(bool){false}).bytes;
    keep_id(exchange, fields);
    if (name.size == 0)
        return cvd_fail(err, CVD_EINVAL,
                        "a compressed message needs `model_name` in its first 32 KiB");
    CVD_TRY(cvd_proto_copy_string(reader->name, sizeof reader->name, name, "`model_name`", err));
    CVD_TRY(
        cvd_proto_copy_string(reader->version, sizeof reader->version,
                              cvd_proto_find(fields, CVD_KEY_MODEL_VERSION, &(bool){false}).bytes,
                              "`model_version`", err));
    return open_call(exchange, reader->name, reader->version) &&
                   cvd_call_hold(&exchange->call, exchange->size)
               ? CVD_OK
               : err->status;
}

/* Rows that are not known yet, like the next message's, may be as many as in a batch. A model that
 * is still to be loaded has no queue to go by, so the next message waits for this one's reply. */
static void limit_pipeline(cvd_exchange *exchange)
{
    const cvd_call *call = &exchange->call;
    if (!call->instance) {
        exchange->stream->most_rows = -1;
        return;
    }
    const cvd_instance_options *options = &cvd_instance_describe(call->instance)->options;
    exchange->rows = call->header->rows ? call->header->rows : options->max_batch;
    exchange->stream->most_rows = options->max_queue - options->max_batch;
}

void cvd_grpc_infer_submit(cvd_exchange *exchange)
{
    cvd_call *call = &exchange->call;
    cvd_infer_reader *reader = &exchange->reader;
    cvd_text start = {0};
    const cvd_status status = exchange->compressed ? open_compressed(exchange, &start, &call->error)
                                                   : cvd_infer_reader_end(reader, &call->error);
    cvd_text_free(&start);
    if (status != CVD_OK) {
        fail(call);
        return;
    }
    limit_pipeline(exchange);
    if (exchange->compressed ||
        cvd_call_note_piece(call, cvd_now_ns(), (int64_t)reader->kept.length))
        cvd_call_submit(call, exchange->compressed || reader->has_files,
                        reader->streams && !reader->needs_amending ? 0
                                                                   : (int64_t)reader->kept.length);
}

uint64_t cvd_grpc_infer_peek_timeout_us(cvd_call *call)
{
    const cvd_text *kept = &((cvd_exchange *)call)->reader.kept;
    return cvd_infer_message_timeout_us((cvd_proto_span){kept->data, kept->length});
}

cvd_status cvd_grpc_infer_decode(cvd_call *call)
{
    cvd_exchange *exchange = (cvd_exchange *)call;
    if (exchange->compressed) {
        exchange->limit_bytes = limit_for(call->instance);
        cvd_text packed = exchange->body; /* moved, since a refusal would free it mid-way */
        exchange->body = (cvd_text){0};
        const cvd_status status = cvd_text_inflate(&packed, cvd_call_checkpoint(call), take_plain,
                                                   exchange, &call->error);
        cvd_text_free(&packed);
        CVD_TRY(status);
    }
    if (exchange->compressed || !exchange->reader.model)
        CVD_TRY(cvd_infer_reader_end(&exchange->reader, &call->error));
    return cvd_infer_reader_finish(&exchange->reader, &call->error);
}

void cvd_grpc_infer_encode(cvd_call *call, const cvd_model *model, const cvd_output *outputs)
{
    const cvd_served_model served = {call->entry->name, model->version};
    cvd_infer_reply_write(&call->reply, &served, model, call->header, outputs);
}
