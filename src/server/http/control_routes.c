/* Every route but infer and predict. */
#include "server/http/http_request_internal.h"

#include "base/clock.h"
#include "server/http/status.h"
#include "server/kserve/base64.h"
#include "server/kserve/json_fields.h"
#include "server/metrics/prometheus.h"

#include <string.h>

static void describe_races(void *context)
{
    cvd_http_request *request = context;
    cvd_call *call = &request->call;
    cvd_instance *instance = NULL;
    if (cvd_checkpoint_pass(cvd_call_checkpoint(call), &call->error))
        cvd_call_fail(call);
    else if (cvd_call_check_ready(call, call->entry) &&
             !(instance = cvd_registered_acquire(call->entry)))
        cvd_call_refuse(call, CVD_NOT_READY, "model \"%s\" is not in memory", call->entry->name);
    if (instance && cvd_races_write(&call->reply, call->service->options.tuner, instance,
                                    cvd_http_query(request, "shape"),
                                    cvd_http_query(request, "batch"), &call->error))
        cvd_call_fail_as(call, call->error.status == CVD_EINVAL ? CVD_BAD_REQUEST : CVD_NOT_READY);
    cvd_instance_release(instance);
    call->codec->done(call);
}

static cvd_status read_system_region(const cJSON *body, cvd_region_spec *region, cvd_error *err)
{
    const cJSON *key, *size, *offset;
    CVD_TRY(cvd_field_required(body, "key", CVD_A_STRING, &key, err));
    CVD_TRY(cvd_field_required(body, "byte_size", CVD_A_COUNT, &size, err));
    CVD_TRY(cvd_field_optional(body, "offset", CVD_A_COUNT, &offset, err));
    region->key = key->valuestring;
    region->bytes = cvd_field_count(size);
    region->offset_bytes = cvd_field_count(offset);
    return CVD_OK;
}

static cvd_status read_handle(const char *base64, cvd_control_request *out, cvd_error *err)
{
    cvd_base64_reader reader = {0};
    size_t taken;
    bool closed;
    cvd_base64_open(&reader);
    cvd_status status = cvd_base64_read(&reader, base64, strlen(base64), &taken, &closed, err);
    if (status == CVD_OK && !closed)
        status = cvd_base64_read(&reader, "\"", 1, &taken, &closed, err);
    if (status == CVD_OK && !reader.elements.failed)
        status = cvd_control_set_handle(out, reader.elements.data + reader.start,
                                        reader.elements.length - reader.start, err);
    cvd_text_free(&reader.elements);
    return status ? cvd_wrap(err, "`raw_handle`") : CVD_OK;
}

static cvd_status read_cuda_region(const cJSON *body, cvd_control_request *out, cvd_error *err)
{
    const cJSON *handle, *base64, *device, *size;
    CVD_TRY(cvd_field_required(body, "raw_handle", CVD_AN_OBJECT, &handle, err));
    CVD_TRY(cvd_field_required(handle, "b64", CVD_A_STRING, &base64, err));
    CVD_TRY(cvd_field_required(body, "device_id", CVD_A_COUNT, &device, err));
    CVD_TRY(cvd_field_required(body, "byte_size", CVD_A_COUNT, &size, err));
    out->region.device_id = cvd_field_count(device);
    out->region.bytes = cvd_field_count(size);
    return read_handle(base64->valuestring, out, err);
}

static cvd_status read_control(const cJSON *body, cvd_control_request *out, cvd_error *err)
{
    if (out->operation == CVD_CONTROL_REGION_REGISTER)
        return read_system_region(body, &out->region, err);
    if (out->operation == CVD_CONTROL_CUDA_REGISTER)
        return read_cuda_region(body, out, err);
    out->only_ready = cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(body, "ready"));
    const cJSON *parameter;
    cJSON_ArrayForEach(parameter, cJSON_GetObjectItemCaseSensitive(body, "parameters"))
    {
        CVD_TRY(cvd_control_check_parameter(out, parameter->string ? parameter->string : "", err));
    }
    return CVD_OK;
}

static void write_json(cvd_call *call, cJSON *document)
{
    cvd_json_write(&call->reply, document);
}

static void answer(cvd_http_request *request, const cJSON *body)
{
    cvd_call *call = &request->call;
    cvd_service *service = call->service;
    switch (request->route.kind) {
    case CVD_ROUTE_METRICS:
        cvd_metrics_write(&call->reply, &service->registry, cvd_now_ns());
        cvd_metrics_write_process(&call->reply, service);
        break;
    case CVD_ROUTE_PAGE:
    case CVD_ROUTE_PAGE_SCRIPT:
    case CVD_ROUTE_PAGE_STYLE:
        cvd_text_append(&call->reply, cvd_page_file_of(request->route.kind)->bytes,
                        cvd_page_file_of(request->route.kind)->length);
        break;
    case CVD_ROUTE_STATUS:
        write_json(call, cvd_status_document(service));
        break;
    case CVD_ROUTE_RACES:
        cvd_call_defer(call, service->reporter, describe_races, call);
        break;
    default:
        request->control = (cvd_control_request){.call = call,
                                                 .operation = request->route.control,
                                                 .write = write_json,
                                                 .model = request->route.model,
                                                 .region.name = request->route.region};
        if (read_control(body, &request->control, &call->error))
            cvd_call_fail(call);
        else
            cvd_control_answer(&request->control);
    }
}

void cvd_http_answer(cvd_http_request *request)
{
    const char *text = request->body.data, *end;
    cJSON *body = text ? cJSON_ParseWithOpts(text, &end, true) : NULL;
    if (text && !cJSON_IsObject(body)) {
        cvd_call_refuse(&request->call, CVD_BAD_REQUEST, "the body is not a JSON object");
    } else {
        answer(request, body);
    }
    cJSON_Delete(body);
}
