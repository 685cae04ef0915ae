/* convd bench --url: asks a server what a model takes, and loads it with random tensors. */
#include "base/arith.h"
#include "base/random.h"
#include "cli/loadgen/grpc_client.h"
#include "cli/loadgen/load_generator.h"
#include "cli/models/model_manager.h"
#include "cli/output.h"
#include "formats/input_shape.h"
#include "graph/dense.h"
#include "server/core/listener.h"
#include "server/kserve/request_parser.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { CONNECTIONS_FOR_A_RATE = 256, MOST_DEFAULT_THREADS = 4, MOST_ELEMENTS = 1 << 30 };

static const cvd_column columns[] = {
    {"batch", "batch", CVD_CELL_FIXED, 0},
    {"concurrency", "connections", CVD_CELL_FIXED, 0},
    {"requests_per_s", "requests/s", CVD_CELL_FIXED, 1},
    {"images_per_s", "images/s", CVD_CELL_FIXED, 1},
    {"p50_ms", "p50 ms", CVD_CELL_FIXED, 3},
    {"p95_ms", "p95 ms", CVD_CELL_FIXED, 3},
    {"p99_ms", "p99 ms", CVD_CELL_FIXED, 3},
    {"max_ms", "max ms", CVD_CELL_FIXED, 3},
    {"refused", "refused", CVD_CELL_FIXED, 0},
    {"failed", "failed", CVD_CELL_FIXED, 0},
    {"unanswered", "unanswered", CVD_CELL_FIXED, 0},
    {0},
};

typedef struct {
    const cvd_settings *settings;
    const char *model;
    cvd_http_peer peer;
    cvd_text tokens;
    cvd_text path; /* the model's route, and once its metadata is read, the inference route */
    cJSON *metadata;
    cJSON *rows;
    uint64_t lost; /* requests that were neither answered nor refused */
} session;

static cvd_status fetch_over_http(session *s, cvd_error *err)
{
    cvd_text_printf(&s->path, "/v2/models/");
    for (const unsigned char *at = (const unsigned char *)s->model; *at; at++) {
        if (isalnum(*at) || strchr("-_.", *at))
            cvd_text_append(&s->path, at, 1);
        else
            cvd_text_printf(&s->path, "%%%02X", *at);
    }
    if (s->path.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    cvd_text request = {0};
    cvd_http_reply reply = {0};
    cvd_http_begin_request(&request, &s->peer, "GET", s->path.data, 0);
    cvd_text_printf(&request, "\r\n");
    const cvd_status status = cvd_http_call(&s->peer, &request, &reply, err);
    if (status == CVD_OK)
        s->metadata = cJSON_Parse(reply.text.data + reply.head_bytes);
    cvd_text_free(&request);
    cvd_text_free(&reply.text);
    cvd_text_printf(&s->path, "/infer");
    return status;
}

static cvd_status fetch_metadata(session *s, cvd_error *err)
{
    CVD_TRY(s->peer.speaks_grpc ? cvd_grpc_fetch_metadata(&s->metadata, &s->peer, s->model, err)
                                : fetch_over_http(s, err));
    if (!cJSON_GetArraySize(cJSON_GetObjectItem(s->metadata, "inputs")))
        return cvd_fail(err, CVD_EIO, "the model's metadata lists no inputs");
    return CVD_OK;
}

/* Integers are 0 or 1, which suit a mask and most indices. */
static void append_random(cvd_text *out, cvd_type type, int64_t elements)
{
    uint64_t state = 1;
    for (int64_t i = 0; i < elements; i++) {
        const float value = cvd_random_float(&state);
        union {
            float real;
            uint16_t two_bytes;
            uint32_t four_bytes;
            int64_t eight_bytes;
        } element;
        cvd_dense_put_float(&element, type, 0,
                            type == CVD_TYPE_UINT8      ? (value + 1) * 128
                            : cvd_type_is_integer(type) ? (float)(value > 0)
                                                        : value);
        cvd_text_append(out, &element, cvd_type_bytes(type));
    }
}

/* --datatype applies to the inputs that take pixels. The others take only their own type. */
static cvd_type type_to_send(const cJSON *input, const cvd_settings *settings)
{
    cvd_type own;
    return cvd_type_find(cvd_get_text(input, "datatype"), &own) && !cvd_type_holds_pixels(own)
               ? own
               : settings->load.datatype;
}

/* The sizes from the first --input-shape for that input, without the batch; zeros if none. */
static cvd_shape chosen_sizes(const cvd_text_list *options, const char *name)
{
    for (size_t i = 0; i < options->count; i++) {
        int input;
        cvd_shape sizes;
        cvd_error unused;
        if (cvd_input_shape_parse(options->items[i], &name, 1, &input, &sizes, &unused) == CVD_OK)
            return sizes;
    }
    return (cvd_shape){0};
}

static cvd_status append_input(const cJSON *input, const cvd_settings *settings, int batch,
                               cJSON *entry, cvd_text *tensors, cvd_error *err)
{
    const char *name = cvd_get_text(input, "name");
    const cvd_type type = type_to_send(input, settings);
    const cvd_shape sizes = chosen_sizes(&settings->models[0].input_shapes, name);
    const cJSON *first = cJSON_GetArrayItem(cJSON_GetObjectItem(input, "shape"), 0);
    if (batch > 1 && (!first || first->valueint != -1))
        return cvd_fail(err, CVD_EINVAL, "input %s has no batch axis, so --batches must be 1",
                        name);
    cvd_put_text(entry, "name", name);
    cvd_put_text(entry, "datatype", cvd_type_of(type)->name);
    cJSON *shape = cJSON_AddArrayToObject(entry, "shape");
    int64_t elements = 1;
    int axis = -1; /* among those sizes */
    for (const cJSON *dim = first; dim; dim = dim->next, axis++) {
        int length = dim->valueint;
        if (length == -1 && axis < sizes.rank)
            length = dim == first ? batch : (int)cvd_min(sizes.dims[axis], INT32_MAX);
        elements *= length;
        if ((length < 1 && dim->valueint != 0) || elements > MOST_ELEMENTS)
            return cvd_fail(
                err, CVD_EINVAL,
                "input %s needs --input-shape for its open axes, or has over %d elements", name,
                MOST_ELEMENTS);
        if (shape)
            cJSON_AddItemToArray(shape, cJSON_CreateNumber(length));
    }
    cvd_put_count(cJSON_AddObjectToObject(entry, "parameters"), "binary_data_size",
                  (size_t)elements * cvd_type_bytes(type));
    append_random(tensors, type, elements);
    return CVD_OK;
}

static void write_http(const session *s, const cJSON *header, const cvd_text *tensors,
                       cvd_text *out)
{
    char *json = cJSON_PrintUnformatted(header);
    const size_t json_bytes = json ? strlen(json) : 0;
    out->failed |= !json || s->path.failed;
    cvd_http_begin_request(out, &s->peer, "POST", s->path.data, json_bytes + tensors->length);
    cvd_text_printf(out, CVD_JSON_LENGTH_HEADER ": %zu\r\n\r\n%s", json_bytes, json ? json : "");
    cvd_text_append(out, tensors->data, tensors->length);
    cJSON_free(json);
}

static cvd_status build_request(const session *s, int batch, cvd_text *out, cvd_error *err)
{
    cvd_text tensors = {0};
    cvd_status status = CVD_OK;
    cJSON *header = cJSON_CreateObject();
    cJSON_AddTrueToObject(cJSON_AddObjectToObject(header, "parameters"), "binary_data_output");
    cJSON *inputs = cJSON_AddArrayToObject(header, "inputs");
    for (const cJSON *input = cJSON_GetObjectItem(s->metadata, "inputs")->child;
         input && status == CVD_OK; input = input->next)
        status = append_input(input, s->settings, batch, cvd_put_row(inputs), &tensors, err);
    out->failed = tensors.failed;
    if (status == CVD_OK && s->peer.speaks_grpc)
        cvd_grpc_write_inference(out, s->model, inputs, &tensors);
    else if (status == CVD_OK)
        write_http(s, header, &tensors, out);
    cvd_text_free(&tensors);
    cJSON_Delete(header);
    return status;
}

/* The nearest-rank quantile. */
static double quantile_ms(const cvd_load_tally *tally, double fraction)
{
    if (tally->latency_count == 0)
        return NAN;
    return tally->latencies_ms[(size_t)ceil(fraction * (double)tally->latency_count) - 1];
}

static void put_tally(const session *s, const cvd_load_test *test, int batch,
                      const cvd_load_tally *tally)
{
    const double per_s = (double)tally->answered_in_time * 1e9 / (double)test->duration_ns;
    cJSON *row = cvd_put_row(s->rows);
    cvd_put_text(row, "model", s->model);
    cvd_put_text(row, "datatype", cvd_type_of(s->settings->load.datatype)->name);
    cvd_put_count(row, "batch", (uint64_t)batch);
    cvd_put_count(row, "concurrency", (uint64_t)test->connections);
    cvd_put_measure(row, "rate", test->rate ? (double)test->rate : NAN);
    cvd_put_measure(row, "requests_per_s", per_s);
    cvd_put_measure(row, "images_per_s", per_s * batch);
    cvd_put_measure(row, "p50_ms", quantile_ms(tally, 0.5));
    cvd_put_measure(row, "p95_ms", quantile_ms(tally, 0.95));
    cvd_put_measure(row, "p99_ms", quantile_ms(tally, 0.99));
    cvd_put_measure(row, "max_ms", quantile_ms(tally, 1));
    cvd_put_count(row, "answered", tally->answered);
    cvd_put_count(row, "refused", tally->refused);
    cvd_put_count(row, "failed", tally->failed);
    cvd_put_count(row, "unanswered", tally->unanswered);
}

static cvd_status measure(session *s, const cvd_text *request, int batch, int connections,
                          cvd_error *err)
{
    const cvd_load_settings *load = &s->settings->load;
    const int64_t usual_threads = cvd_min(cvd_max(cvd_core_count() / 2, 1), MOST_DEFAULT_THREADS);
    const int64_t threads = s->settings->threads ? s->settings->threads : usual_threads;
    const cvd_load_test test = {.peer = &s->peer,
                                .request = request,
                                .connections = connections,
                                .threads = (int)cvd_min(threads, connections),
                                .rate = load->rate,
                                .polls = connections == 1 && cvd_core_count() >= 4,
                                .warm_up_ns = cvd_min(load->duration_ns / 10, 1000000000),
                                .duration_ns = load->duration_ns};
    cvd_load_tally tally;
    const cvd_status status = cvd_load_test_run(&test, &tally, err);
    if (status == CVD_OK)
        put_tally(s, &test, batch, &tally);
    s->lost += tally.failed + tally.unanswered;
    free(tally.latencies_ms);
    return status;
}

/* One request is sent first, so that a mistake is reported with the server's own message. */
static cvd_status measure_batch(session *s, int batch, cvd_error *err)
{
    const cvd_load_settings *load = &s->settings->load;
    const cvd_batch_list usual = {{load->rate ? CONNECTIONS_FOR_A_RATE : 1}, 1};
    const cvd_batch_list *levels = load->concurrency.count ? &load->concurrency : &usual;
    cvd_text request = {0};
    cvd_http_reply reply = {0};
    cvd_status status = build_request(s, batch, &request, err);
    if (status == CVD_OK && s->peer.speaks_grpc)
        status = cvd_grpc_try_inference(&s->peer, &request, err);
    else if (status == CVD_OK && cvd_http_call(&s->peer, &request, &reply, err) &&
             reply.status != 503)
        status = err->status;
    for (int i = 0; status == CVD_OK && i < levels->count; i++)
        status = measure(s, &request, batch, levels->items[i], err);
    cvd_text_free(&request);
    cvd_text_free(&reply.text);
    return status;
}

static cvd_status run(session *s, cvd_error *err)
{
    CVD_TRY(cvd_token_file_read(&s->tokens, s->settings->serve.token_file, err));
    s->peer.token = s->tokens.data;
    CVD_TRY(fetch_metadata(s, err));
    for (int i = 0; i < s->settings->batches.count; i++)
        CVD_TRY(measure_batch(s, s->settings->batches.items[i], err));
    cJSON *rows = s->rows;
    s->rows = NULL;
    CVD_TRY(cvd_print_rows(rows, s->settings->json, columns, err));
    if (s->lost > 0)
        return cvd_fail(err, CVD_EIO, "%" PRIu64 " requests were neither answered nor refused",
                        s->lost);
    return CVD_OK;
}

cvd_exit cvd_command_bench_url(const cvd_settings *settings, cvd_error *err)
{
    if (settings->layers || settings->load.duration_ns == 0)
        return cvd_fail_usage(err, "--url needs a served model's name and a --duration above 0");
    const cvd_model_settings *model = &settings->models[0];
    session s = {.settings = settings, .model = model->name ? model->name : model->path};
    if (cvd_http_peer_find(&s.peer, settings->load.url, err)) {
        cvd_wrap(err, "--url %s", settings->load.url);
        return CVD_EXIT_USAGE;
    }
    cvd_raise_open_files_limit();
    s.rows = cJSON_CreateArray();
    const cvd_status status = run(&s, err);
    if (status != CVD_OK)
        cvd_wrap(err, "model %s at %s", s.model, settings->load.url);
    cJSON_Delete(s.rows);
    cJSON_Delete(s.metadata);
    cvd_text_free(&s.path);
    cvd_text_free(&s.tokens);
    return cvd_exit_for(status);
}
