/* The methods, and the arguments and answers of those that are no inferences. */
#include "server/grpc/internal.h"

#include "base/arith.h"
#include "server/grpc/reflection.h"
#include "server/grpc/transcode.h"
#include "server/kserve/number.h"

#include <inference.pb-c.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define INFERENCE "/inference.GRPCInferenceService/"
#define CONTROL(name, operation, message)                                                          \
    {                                                                                              \
        INFERENCE name, CVD_METHOD_CONTROL, .control = CVD_CONTROL_##operation,                    \
                                            .reply = &inference__##message##_response__descriptor  \
    }

static const cvd_grpc_method methods[] = {
    {INFERENCE "ModelInfer", CVD_METHOD_INFER, .repeats = false},
    {INFERENCE "ModelStreamInfer", CVD_METHOD_INFER, .repeats = true},
    CONTROL("ServerLive", LIVE, server_live),
    CONTROL("ServerReady", READY, server_ready),
    CONTROL("ModelReady", MODEL_READY, model_ready),
    CONTROL("ServerMetadata", SERVER, server_metadata),
    CONTROL("ModelMetadata", MODEL, model_metadata),
    CONTROL("ModelConfig", MODEL_CONFIG, model_config),
    CONTROL("ModelStatistics", STATISTICS, model_statistics),
    CONTROL("RepositoryIndex", INDEX, repository_index),
    CONTROL("RepositoryModelLoad", LOAD, repository_model_load),
    CONTROL("RepositoryModelUnload", UNLOAD, repository_model_unload),
    CONTROL("SystemSharedMemoryStatus", REGION_STATUS, system_shared_memory_status),
    CONTROL("SystemSharedMemoryRegister", REGION_REGISTER, system_shared_memory_register),
    CONTROL("SystemSharedMemoryUnregister", REGION_UNREGISTER, system_shared_memory_unregister),
    CONTROL("CudaSharedMemoryStatus", CUDA_STATUS, cuda_shared_memory_status),
    CONTROL("CudaSharedMemoryRegister", CUDA_REGISTER, cuda_shared_memory_register),
    CONTROL("CudaSharedMemoryUnregister", CUDA_UNREGISTER, cuda_shared_memory_unregister),
    {"/grpc.health.v1.Health/Check", CVD_METHOD_CHECK, .control = CVD_CONTROL_READY},
    {"/grpc.health.v1.Health/Watch", CVD_METHOD_WATCH, .control = CVD_CONTROL_READY},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", CVD_METHOD_REFLECTION,
     .repeats = true},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", CVD_METHOD_REFLECTION,
     .repeats = true},
};

const cvd_grpc_method *cvd_method_find(const char *path)
{
    for (size_t i = 0; i < CVD_COUNT(methods); i++)
        if (strcmp(path, methods[i].path) == 0)
            return &methods[i];
    return NULL;
}

bool cvd_method_needs_token(const cvd_grpc_method *method)
{
    return !cvd_control_is_probe(method->control);
}

bool cvd_method_find_model(cvd_call *call, const char *name, const char *version)
{
    int64_t number = CVD_LATEST_VERSION;
    if (*version && !cvd_count_parse(version, &number))
        return cvd_call_refuse(call, CVD_BAD_REQUEST, "the version is \"%s\", expected a number",
                               version);
    if (!cvd_call_find_model(call, name, number))
        cvd_call_fail(call);
    return call->entry != NULL;
}

/* The requests are flat, and the whole of one has been checked before these read it. */
static cvd_proto_span bytes_of(cvd_proto_span request, uint32_t number)
{
    return cvd_proto_find(request, CVD_BYTES_KEY(number), &(bool){false}).bytes;
}

static uint64_t number_of(cvd_proto_span request, uint32_t number)
{
    return cvd_proto_find(request, CVD_VARINT_KEY(number), &(bool){false}).value;
}

static cvd_status read_size(cvd_proto_span request, uint32_t number, const char *name, int64_t *out,
                            cvd_error *err)
{
    *out = (int64_t)number_of(request, number);
    if (*out < 0 || *out > INT64_C(1) << 53)
        return cvd_fail(err, CVD_EINVAL, "`%s` is %" PRId64 ", expected 0 to 2^53", name, *out);
    return CVD_OK;
}

static cvd_status read_region(cvd_exchange *exchange, cvd_proto_span request, char key[PATH_MAX],
                              cvd_error *err)
{
    cvd_control_request *control = &exchange->control;
    cvd_region_spec *region = &control->region;
    CVD_TRY(cvd_proto_copy_string(exchange->region, sizeof exchange->region, bytes_of(request, 1),
                                  "`name`", err));
    if (control->operation == CVD_CONTROL_REGION_REGISTER) {
        CVD_TRY(cvd_proto_copy_string(key, PATH_MAX, bytes_of(request, 2), "`key`", err));
        region->key = key;
        CVD_TRY(read_size(request, 3, "offset", &region->offset_bytes, err));
    } else if (control->operation == CVD_CONTROL_CUDA_REGISTER) {
        const cvd_proto_span handle = bytes_of(request, 2);
        if (cvd_control_set_handle(control, handle.data, handle.size, err))
            return cvd_wrap(err, "`raw_handle`");
        CVD_TRY(read_size(request, 3, "device_id", &region->device_id, err));
    } else {
        return CVD_OK;
    }
    if (!*region->name)
        return cvd_fail(err, CVD_EINVAL, "`name` is missing");
    return read_size(request, 4, "byte_size", &region->bytes, err);
}

static cvd_status check_parameters(const cvd_control_request *control, cvd_proto_span request,
                                   cvd_error *err)
{
    for (cvd_proto_field entry; cvd_proto_next(&request, &entry, &(bool){false});) {
        char key[PATH_MAX];
        if (entry.key != CVD_BYTES_KEY(3))
            continue;
        CVD_TRY(cvd_proto_copy_string(key, sizeof key, bytes_of(entry.bytes, 1),
                                      "a parameter's name", err));
        CVD_TRY(cvd_control_check_parameter(control, key, err));
    }
    return CVD_OK;
}

static cvd_status read_model(cvd_call *call, cvd_proto_span name, cvd_proto_span version,
                             cvd_error *err)
{
    char name_text[CVD_MAX_MODEL_NAME_BYTES + 1], version_text[24];
    CVD_TRY(cvd_proto_copy_string(name_text, sizeof name_text, name, "the model's name", err));
    CVD_TRY(cvd_proto_copy_string(version_text, sizeof version_text, version, "the version", err));
    return cvd_method_find_model(call, name_text, version_text) ? CVD_OK : err->status;
}

/* A failure may have refused the call already. */
static cvd_status read_arguments(cvd_exchange *exchange, cvd_proto_span request, char key[PATH_MAX],
                                 cvd_error *err)
{
    cvd_control_request *control = &exchange->control;
    const cvd_control operation = control->operation;
    if (operation >= CVD_CONTROL_REGION_STATUS)
        return read_region(exchange, request, key, err);
    if (operation == CVD_CONTROL_LOAD || operation == CVD_CONTROL_UNLOAD) {
        CVD_TRY(check_parameters(control, request, err));
        CVD_TRY(cvd_proto_copy_string(exchange->model, sizeof exchange->model, bytes_of(request, 2),
                                      "the model's name", err));
        const bool found = cvd_call_find_model(control->call, exchange->model, CVD_LATEST_VERSION);
        return found || operation == CVD_CONTROL_LOAD ? CVD_OK : err->status;
    }
    if (operation == CVD_CONTROL_MODEL_READY || operation == CVD_CONTROL_MODEL ||
        operation == CVD_CONTROL_MODEL_CONFIG ||
        (operation == CVD_CONTROL_STATISTICS && bytes_of(request, 1).size > 0))
        return read_model(control->call, bytes_of(request, 1), bytes_of(request, 2), err);
    control->only_ready = number_of(request, 2) != 0;
    return CVD_OK;
}

static void write_reply(cvd_call *call, cJSON *document)
{
    const cvd_grpc_method *method = ((cvd_exchange *)call)->method;
    if (method->reply)
        cvd_transcode(&call->reply, method->reply, document);
    cJSON_Delete(document);
}

/* Here a probe that fails is an answer. As in Triton, the health service ignores the name asked
 * for. */
static void answer_probe(cvd_exchange *exchange)
{
    enum { SERVING = 1, NOT_SERVING = 2 };
    cvd_call *call = &exchange->call;
    const bool passed = call->outcome == CVD_ANSWERED;
    if (call->outcome == CVD_BAD_REQUEST)
        return;
    call->outcome = CVD_ANSWERED;
    if (exchange->method->kind != CVD_METHOD_CONTROL)
        cvd_proto_put_number(&call->reply, 1, passed ? SERVING : NOT_SERVING);
}

static cvd_status keep_inflated(void *context, const char *bytes, size_t count)
{
    cvd_exchange *exchange = context;
    if (exchange->body.length + count > CVD_MAX_ENVELOPE_BYTES) {
        cvd_call_refuse(&exchange->call, CVD_TOO_LARGE,
                        "this method takes a message of at most %d bytes", CVD_MAX_ENVELOPE_BYTES);
        return CVD_EINVAL;
    }
    cvd_text_append(&exchange->body, bytes, count);
    return CVD_OK;
}

static cvd_status answer(cvd_exchange *exchange, cvd_proto_span request, cvd_error *err)
{
    cvd_call *call = &exchange->call;
    if (exchange->method->kind == CVD_METHOD_REFLECTION)
        return cvd_reflection_answer(&call->reply, request, err);
    bool malformed = false;
    cvd_proto_find(request, 0, &malformed);
    if (malformed)
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    char key[PATH_MAX];
    exchange->control = (cvd_control_request){.call = call,
                                              .operation = exchange->method->control,
                                              .write = write_reply,
                                              .model = exchange->model,
                                              .region.name = exchange->region};
    CVD_TRY(read_arguments(exchange, request, key, err));
    cvd_control_answer(&exchange->control);
    return CVD_OK;
}

/* The body is moved out of the exchange, since a refusal would free it mid-way. */
void cvd_method_answer(cvd_exchange *exchange)
{
    cvd_call *call = &exchange->call;
    cvd_text body = exchange->body;
    exchange->body = (cvd_text){0};
    cvd_status status = CVD_OK;
    if (exchange->compressed) {
        status =
            cvd_text_inflate(&body, (cvd_checkpoint){0}, keep_inflated, exchange, &call->error);
        cvd_text_free(&body);
        body = exchange->body;
        exchange->body = (cvd_text){0};
    }
    if (body.failed)
        status = cvd_fail(&call->error, CVD_ENOMEM, "out of host memory");
    if (status == CVD_OK)
        status = answer(exchange, (cvd_proto_span){body.data, body.length}, &call->error);
    cvd_text_free(&body);
    if (status != CVD_OK && call->outcome == CVD_ANSWERED)
        cvd_call_fail(call);
    if (cvd_control_is_probe(exchange->method->control) && call->outcome != CVD_TOO_LARGE)
        answer_probe(exchange);
}
