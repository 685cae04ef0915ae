/* Every route but infer and predict. */
#include "server/http/http_request_internal.h"

#include "base/clock.h"
#include "server/http/status.h"
#include "server/kserve/json_fields.h"
#include "server/kserve/metadata.h"
#include "server/metrics/prometheus.h"

#include <string.h>

/* A model that was unloaded or skipped on purpose is left out of the server's readiness. */
static void check_readiness(cvd_call *call)
{
    const cvd_registry *registry = &call->service->registry;
    if (!cvd_call_check_health(call))
        return;
    for (size_t i = 0; i < registry->count && call->outcome == CVD_ANSWERED; i++) {
        cvd_registered_model *entry = &registry->entries[i];
        if (call->entry ? entry == call->entry : !entry->unloaded)
            cvd_instance_release(cvd_call_acquire(call, entry));
    }
}

static void describe_model(cvd_call *call,
                           cJSON *(*describe)(const char *name, const cvd_instance_info *info))
{
    cvd_instance *instance = cvd_call_acquire(call, call->entry);
    if (instance)
        cvd_json_write(&call->reply, describe(call->entry->name, cvd_instance_describe(instance)));
    cvd_instance_release(instance);
}

static void confirm(cvd_text *reply, const char *model, const char *key)
{
    cJSON *root = cJSON_CreateObject();
    if (model)
        cJSON_AddStringToObject(root, "name", model);
    cJSON_AddTrueToObject(root, key);
    cvd_json_write(reply, root);
}

static void load_or_unload(void *context)
{
    cvd_http_request *request = context;
    cvd_call *call = &request->call;
    const cvd_server_options *options = &call->service->options;
    const cvd_status status =
        options->control(options->context, (size_t)(call->entry - call->service->registry.entries),
                         request->route.kind == CVD_ROUTE_LOAD, &call->error);
    if (status == CVD_OK)
        cvd_text_printf(&call->reply, "{}");
    else
        cvd_call_fail_as(call, status == CVD_ECANCELED ? CVD_STOPPING
                               : status == CVD_EBUSY   ? CVD_NOT_READY
                                                       : CVD_FAILED);
    call->codec->done(call);
}

static void describe_races(void *context)
{
    cvd_http_request *request = context;
    cvd_call *call = &request->call;
    cvd_instance *instance = NULL;
    if (cvd_checkpoint_pass(cvd_call_checkpoint(call), &call->error))
        cvd_call_fail(call);
    else
        instance = cvd_call_acquire(call, call->entry);
    if (instance && cvd_races_write(&call->reply, call->service->options.tuner, instance,
                                    cvd_http_query(request, "shape"),
                                    cvd_http_query(request, "batch"), &call->error))
        cvd_call_fail_as(call, call->error.status == CVD_EINVAL ? CVD_BAD_REQUEST : CVD_NOT_READY);
    cvd_instance_release(instance);
    call->codec->done(call);
}

static void defer_loading(cvd_http_request *request, const cJSON *body)
{
    const cJSON *parameter;
    cJSON_ArrayForEach(parameter, cJSON_GetObjectItemCaseSensitive(body, "parameters"))
    {
        const char *key = parameter->string ? parameter->string : "";
        if (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0) {
            cvd_call_refuse(&request->call, CVD_BAD_REQUEST,
                            "a load cannot bring its own \"%.80s\": only the files that the server "
                            "was started with are read",
                            key);
            return;
        }
    }
    cvd_call_defer(&request->call, request->call.service->loader, load_or_unload);
}

static cvd_status register_region(const cvd_http_request *request, const cJSON *body,
                                  cvd_error *err)
{
    const cJSON *key, *size, *offset;
    CVD_TRY(cvd_field_required(body, "key", CVD_A_STRING, &key, err));
    CVD_TRY(cvd_field_required(body, "byte_size", CVD_A_COUNT, &size, err));
    CVD_TRY(cvd_field_optional(body, "offset", CVD_A_COUNT, &offset, err));
    return cvd_regions_register(request->call.service->regions, request->route.region,
                                key->valuestring, cvd_field_count(offset), cvd_field_count(size),
                                err);
}

static void add_region(void *list, const char *key, const cvd_shared_place *region)
{
    cJSON *item = cvd_put_row(list);
    cJSON_AddStringToObject(item, "name", region->region);
    cJSON_AddStringToObject(item, "key", key);
    cvd_put_exact_count(item, "offset", (uint64_t)region->offset_bytes);
    cvd_put_exact_count(item, "byte_size", (uint64_t)region->bytes);
}

static cvd_status manage_regions(cvd_http_request *request, const cJSON *body, cvd_error *err)
{
    const cvd_route_kind kind = request->route.kind;
    if (kind == CVD_ROUTE_REGION_STATUS) {
        cJSON *list = cJSON_CreateArray();
        const cvd_status status = cvd_regions_list(request->call.service->regions,
                                                   request->route.region, add_region, list, err);
        cvd_json_write(&request->call.reply, list);
        return status;
    }
    if (kind == CVD_ROUTE_REGION_REGISTER)
        CVD_TRY(register_region(request, body, err));
    if (kind == CVD_ROUTE_REGION_UNREGISTER)
        cvd_regions_unregister(request->call.service->regions, request->route.region);
    cvd_text_printf(&request->call.reply, kind == CVD_ROUTE_CUDA_STATUS ? "[]" : "{}");
    return CVD_OK;
}

static void answer(cvd_http_request *request, const cJSON *body)
{
    cvd_call *call = &request->call;
    cvd_service *service = call->service;
    switch (request->route.kind) {
    case CVD_ROUTE_SERVER:
        cvd_json_write(&call->reply, cvd_server_metadata(&service->options));
        break;
    case CVD_ROUTE_LIVE:
        confirm(&call->reply, NULL, "live");
        cvd_call_check_health(call);
        break;
    case CVD_ROUTE_READY:
    case CVD_ROUTE_MODEL_READY:
        confirm(&call->reply, call->entry ? call->entry->name : NULL, "ready");
        check_readiness(call);
        break;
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
        cvd_json_write(&call->reply, cvd_status_document(service));
        break;
    case CVD_ROUTE_RACES:
        cvd_call_defer(call, service->reporter, describe_races);
        break;
    case CVD_ROUTE_MODEL:
    case CVD_ROUTE_MODEL_CONFIG:
        describe_model(call, request->route.kind == CVD_ROUTE_MODEL ? cvd_model_metadata
                                                                    : cvd_model_config);
        break;
    case CVD_ROUTE_STATISTICS:
        cvd_json_write(&call->reply,
                       cvd_model_statistics(call->entry ? call->entry : service->registry.entries,
                                            call->entry ? 1 : service->registry.count));
        break;
    case CVD_ROUTE_INDEX:
        cvd_json_write(
            &call->reply,
            cvd_repository_index(&service->registry,
                                 cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(body, "ready"))));
        break;
    case CVD_ROUTE_LOAD:
    case CVD_ROUTE_UNLOAD:
        defer_loading(request, body);
        break;
    default:
        if (manage_regions(request, body, &call->error))
            cvd_call_fail(call);
    }
}

void cvd_control_answer(cvd_http_request *request)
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
