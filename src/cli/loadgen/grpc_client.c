#include "cli/loadgen/grpc_client.h"

#include "base/arith.h"
#include "formats/json_document.h"
#include "server/grpc/protobuf.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inference.pb-c.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { PREFIX_BYTES = 5, FRAME_HEAD_BYTES = 9, UNAVAILABLE = 14, NO_STATUS = -1 };
enum { WINDOW_BYTES = 1 << 30, MOST_KEPT_BYTES = 1 << 20 };

struct cvd_grpc_client {
    nghttp2_session *http2;
    const cvd_http_peer *peer;
    const cvd_text *message;
    int file;
    cvd_text path, authorization;
    /* What is still to be sent: these frames, and then the message from `sent` to `framed`. */
    cvd_text frames;
    size_t frames_sent, sent, framed;
    bool ended, keeps_reply;
    long status;
    cvd_text error, reply;
};

static ssize_t choose_frame_size(nghttp2_session *http2, uint8_t type, int32_t id, int32_t window,
                                 int32_t stream_window, uint32_t most, void *unused)
{
    (void)http2, (void)type, (void)id, (void)unused;
    return cvd_min(cvd_min(window, stream_window), most);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): nghttp2 fixes the signature. */
static ssize_t offer_bytes(nghttp2_session *http2, int32_t id, uint8_t *out, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)http2, (void)id, (void)out, (void)source;
    const cvd_grpc_client *client = context;
    const size_t left = client->message->length - client->framed;
    *flags = NGHTTP2_DATA_FLAG_NO_COPY | (left <= room ? NGHTTP2_DATA_FLAG_EOF : 0);
    return (ssize_t)(left < room ? left : room);
}

static int frame_bytes(nghttp2_session *http2, nghttp2_frame *frame, const uint8_t *head,
                       size_t count, nghttp2_data_source *source, void *context)
{
    (void)http2, (void)frame, (void)source;
    cvd_grpc_client *client = context;
    cvd_text_append(&client->frames, head, FRAME_HEAD_BYTES);
    client->framed += count;
    return NGHTTP2_ERR_PAUSE;
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_bytes, const uint8_t *value, size_t value_bytes, uint8_t flags,
                     void *context)
{
    (void)http2, (void)frame, (void)name_bytes, (void)flags;
    cvd_grpc_client *client = context;
    const char *text = (const char *)value;
    if (strcmp((const char *)name, "grpc-status") == 0)
        client->status = strtol(text, NULL, 10);
    if (!client->keeps_reply || strcmp((const char *)name, "grpc-message") != 0)
        return 0;
    for (size_t i = 0; i < value_bytes; i++) {
        char byte = text[i];
        if (byte == '%' && i + 2 < value_bytes) {
            byte = (char)strtol((const char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        cvd_text_append(&client->error, &byte, 1);
    }
    return 0;
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t count, void *context)
{
    (void)http2, (void)flags, (void)id;
    cvd_grpc_client *client = context;
    if (client->keeps_reply && client->reply.length < MOST_KEPT_BYTES)
        cvd_text_append(&client->reply, bytes, count);
    return 0;
}

static int on_close(nghttp2_session *http2, int32_t id, uint32_t code, void *context)
{
    (void)http2, (void)id;
    cvd_grpc_client *client = context;
    client->ended = true;
    if (code == NGHTTP2_REFUSED_STREAM)
        client->status = UNAVAILABLE;
    return 0;
}

static bool open_session(cvd_grpc_client *client)
{
    static const nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE,
                                                  WINDOW_BYTES};
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, frame_bytes);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    const int code = nghttp2_session_client_new(&client->http2, callbacks, client);
    nghttp2_session_callbacks_del(callbacks);
    return code == 0 && nghttp2_submit_settings(client->http2, 0, &window, 1) == 0 &&
           nghttp2_session_set_local_window_size(client->http2, 0, 0, WINDOW_BYTES) == 0;
}

cvd_grpc_client *cvd_grpc_client_create(const cvd_http_peer *peer, const char *method,
                                        const cvd_text *message, int file)
{
    cvd_grpc_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (cvd_grpc_client){.peer = peer, .message = message, .file = file};
    cvd_text_printf(&client->path, "/inference.GRPCInferenceService/%s", method);
    cvd_text_printf(&client->authorization, "Bearer %s", peer->token ? peer->token : "");
    if (!message->failed && !client->path.failed && !client->authorization.failed &&
        open_session(client))
        return client;
    cvd_grpc_client_destroy(client);
    return NULL;
}

void cvd_grpc_client_destroy(cvd_grpc_client *client)
{
    if (!client)
        return;
    nghttp2_session_del(client->http2);
    cvd_text_free(&client->path);
    cvd_text_free(&client->authorization);
    cvd_text_free(&client->frames);
    cvd_text_free(&client->error);
    cvd_text_free(&client->reply);
    free(client);
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

bool cvd_grpc_client_start(cvd_grpc_client *client)
{
    const nghttp2_nv headers[] = {header(":method", "POST"),
                                  header(":scheme", "http"),
                                  header(":path", client->path.data),
                                  header(":authority", client->peer->host),
                                  header("content-type", "application/grpc"),
                                  header("te", "trailers"),
                                  header("authorization", client->authorization.data)};
    client->sent = client->framed = 0;
    client->ended = false;
    client->status = NO_STATUS;
    return nghttp2_submit_request(client->http2, NULL, headers,
                                  CVD_COUNT(headers) - !client->peer->token,
                                  &(nghttp2_data_provider){.read_callback = offer_bytes}, NULL) > 0;
}

static bool has_unsent(const cvd_grpc_client *client)
{
    return client->frames_sent < client->frames.length || client->sent < client->framed;
}

static bool gather(cvd_grpc_client *client)
{
    client->frames.length = client->frames_sent = 0;
    const uint8_t *bytes;
    ssize_t count;
    while ((count = nghttp2_session_mem_send(client->http2, &bytes)) > 0)
        cvd_text_append(&client->frames, bytes, (size_t)count);
    return count == 0 && !client->frames.failed;
}

static ssize_t send_some(cvd_grpc_client *client, int socket)
{
    const size_t left = client->framed - client->sent;
    if (client->frames_sent < client->frames.length)
        return send(socket, client->frames.data + client->frames_sent,
                    client->frames.length - client->frames_sent,
                    MSG_NOSIGNAL | (left > 0 ? MSG_MORE : 0));
    if (client->file < 0)
        return send(socket, client->message->data + client->sent, left, MSG_NOSIGNAL);
    return sendfile(socket, client->file, &(off_t){(off_t)client->sent}, left);
}

bool cvd_grpc_client_send(cvd_grpc_client *client, int socket, bool *blocked)
{
    while (has_unsent(client) || gather(client)) {
        *blocked = has_unsent(client);
        if (!*blocked)
            return true;
        const ssize_t count = send_some(client, socket);
        if (count < 0)
            return errno == EAGAIN;
        *(client->frames_sent < client->frames.length ? &client->frames_sent : &client->sent) +=
            (size_t)count;
    }
    return false;
}

bool cvd_grpc_client_feed(cvd_grpc_client *client, const char *bytes, size_t count)
{
    return nghttp2_session_mem_recv(client->http2, (const uint8_t *)bytes, count) >= 0;
}

/* A call that was refused early still has to finish the frame that it began. */
int cvd_grpc_client_status(const cvd_grpc_client *client)
{
    if (!client->ended || client->sent < client->framed)
        return 0;
    return client->status == 0 ? 200 : client->status == UNAVAILABLE ? 503 : 500;
}

bool cvd_grpc_client_may_start(const cvd_grpc_client *client)
{
    return nghttp2_session_check_request_allowed(client->http2);
}

static cvd_status complete(cvd_grpc_client *client, int socket, cvd_error *err)
{
    client->keeps_reply = true;
    bool sound = cvd_grpc_client_start(client), blocked = false;
    while (sound && !client->ended && cvd_grpc_client_send(client, socket, &blocked) && !blocked) {
        char block[16 << 10];
        const ssize_t count = recv(socket, block, sizeof block, 0);
        sound = count > 0 && cvd_grpc_client_feed(client, block, (size_t)count);
    }
    if (client->status == NO_STATUS)
        return cvd_fail(err, CVD_EIO,
                        "no reply in gRPC; is that the port of --grpc-listen, without TLS?");
    if (client->status == 0)
        return CVD_OK;
    cvd_error_set(err, client->status == UNAVAILABLE ? CVD_EBUSY : CVD_EIO, "status %ld: %.600s",
                  client->status, client->error.data ? client->error.data : "");
    return err->status;
}

/* The caller destroys the client, after a failure too. */
static cvd_status call(cvd_grpc_client *client, cvd_error *err)
{
    if (!client)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for a request");
    int socket;
    CVD_TRY(cvd_http_connect(&socket, client->peer, err));
    const cvd_status status = complete(client, socket, err);
    close(socket);
    return status;
}

static void begin_message(cvd_text *out, const char *model)
{
    cvd_text_append(out, (const char[PREFIX_BYTES]){0}, PREFIX_BYTES);
    cvd_proto_put_string(out, 1, model);
}

static void end_message(cvd_text *out)
{
    if (!out->failed)
        memcpy(out->data + 1, &(uint32_t){htonl((uint32_t)(out->length - PREFIX_BYTES))},
               sizeof(uint32_t));
}

static cJSON *describe_inputs(const cvd_text *reply)
{
    Inference__ModelMetadataResponse *metadata =
        reply->length < PREFIX_BYTES
            ? NULL
            : inference__model_metadata_response__unpack(
                  NULL, reply->length - PREFIX_BYTES, (const uint8_t *)reply->data + PREFIX_BYTES);
    if (!metadata)
        return NULL;
    cJSON *root = cJSON_CreateObject(), *inputs = cJSON_AddArrayToObject(root, "inputs");
    for (size_t i = 0; i < metadata->n_inputs; i++) {
        cJSON *input = cvd_put_row(inputs), *shape = cJSON_AddArrayToObject(input, "shape");
        cvd_put_text(input, "name", metadata->inputs[i]->name);
        cvd_put_text(input, "datatype", metadata->inputs[i]->datatype);
        for (size_t axis = 0; axis < metadata->inputs[i]->n_shape; axis++)
            cvd_put_value(shape, NULL,
                          cJSON_CreateNumber((double)metadata->inputs[i]->shape[axis]));
    }
    inference__model_metadata_response__free_unpacked(metadata, NULL);
    return root;
}

cvd_status cvd_grpc_fetch_metadata(cJSON **out, const cvd_http_peer *peer, const char *model,
                                   cvd_error *err)
{
    cvd_text request = {0};
    begin_message(&request, model);
    end_message(&request);
    cvd_grpc_client *client = cvd_grpc_client_create(peer, "ModelMetadata", &request, -1);
    const cvd_status status = call(client, err);
    if (status == CVD_OK)
        *out = describe_inputs(&client->reply);
    cvd_grpc_client_destroy(client);
    cvd_text_free(&request);
    return status;
}

cvd_status cvd_grpc_try_inference(const cvd_http_peer *peer, const cvd_text *message,
                                  cvd_error *err)
{
    cvd_grpc_client *client = cvd_grpc_client_create(peer, "ModelInfer", message, -1);
    const cvd_status status = call(client, err);
    cvd_grpc_client_destroy(client);
    return status == CVD_EBUSY ? CVD_OK : status;
}

void cvd_grpc_write_inference(cvd_text *out, const char *model, const cJSON *inputs,
                              const cvd_text *tensors)
{
    enum { INPUTS = 5, RAW_INPUTS = 7, NAME = 1, DATATYPE = 2, SHAPE = 3 };
    const cJSON *input, *size;
    begin_message(out, model);
    cJSON_ArrayForEach(input, inputs)
    {
        const size_t opened = cvd_proto_open(out, INPUTS);
        cvd_proto_put_string(out, NAME, cvd_get_text(input, "name"));
        cvd_proto_put_string(out, DATATYPE, cvd_get_text(input, "datatype"));
        cJSON_ArrayForEach(size, cJSON_GetObjectItem(input, "shape"))
        {
            cvd_proto_put_number(out, SHAPE, (uint64_t)size->valueint);
        }
        cvd_proto_close(out, opened);
    }
    const char *bytes = tensors->data;
    cJSON_ArrayForEach(input, inputs)
    {
        const size_t count =
            (size_t)cvd_get_number(cJSON_GetObjectItem(input, "parameters"), "binary_data_size");
        cvd_proto_put_bytes(out, RAW_INPUTS, bytes, count);
        bytes += count;
    }
    end_message(out);
}
