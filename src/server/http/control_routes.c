/* Every route but infer. */
#include "server/http/http_request_internal.h"

#include "base/clock.h"
#include "base/escape.h"
#include "server/http/status.h"
#include "server/kserve/json_fields.h"
#include "server/kserve/response_writer.h"
#include "server/kserve/triton_statistics.h"
#include "server/metrics/prometheus.h"

#include <cJSON.h>
#include <inttypes.h>
#include <string.h>

/* An unloaded or skipped model is left out of the server's readiness, as somebody asked for that.
 */
static void check_readiness(cvd_http_request *x)
{
    const cvd_registry *registry = &x->service->registry;
    if (!cvd_http_request_check_health(x))
        return;
    for (size_t i = 0; i < registry->count && x->outcome == CVD_ANSWERED; i++) {
        cvd_registered_model *entry = &registry->entries[i];
        if (x->entry ? entry == x->entry : !entry->unloaded)
            cvd_instance_release(cvd_http_request_acquire(x, entry));
    }
}

static void describe_model(cvd_http_request *x)
{
    cvd_instance *instance = cvd_http_request_acquire(x, x->entry);
    if (!instance)
        return;
    const cvd_instance_info *info = cvd_instance_describe(instance);
    const cvd_served_model served = {x->entry->name, info->model->version};
    if (x->route.kind == CVD_ROUTE_MODEL)
        cvd_encode_model_metadata(&x->reply, &served, info);
    else
        cvd_encode_model_config(&x->reply, &served, info);
    cvd_instance_release(instance);
}

static void write_index(cvd_http_request *x, bool only_ready)
{
    const cvd_registry *registry = &x->service->registry;
    const char *separator = "";
    cvd_text_printf(&x->reply, "[");
    for (cvd_registered_model *entry = registry->entries;
         entry < registry->entries + registry->count; entry++) {
        const cvd_load_state state = cvd_registered_read(entry);
        if (only_ready && !state.ready)
            continue;
        cvd_text_printf(&x->reply, "%s{\"name\":", separator);
        cvd_json_append_string(&x->reply, entry->name);
        cvd_text_printf(&x->reply,
                        ",\"version\":\"%" PRId64 "\",\"state\":\"%s\",\"reason\":", entry->version,
                        state.ready       ? "READY"
                        : entry->unloaded ? "UNAVAILABLE"
                                          : "LOADING");
        const char *usual = entry->unloaded ? "unloaded" : "";
        cvd_json_append_string(&x->reply, state.failure.status ? state.failure.text : usual);
        cvd_text_printf(&x->reply, "}");
        separator = ",";
    }
    cvd_text_printf(&x->reply, "]");
}

static void carry_out_order(void *context)
{
    cvd_http_request *x = context;
    const cvd_server_options *options = &x->service->options;
    const cvd_status status =
        options->control(options->context, (size_t)(x->entry - x->service->registry.entries),
                         x->route.kind == CVD_ROUTE_LOAD, &x->error);
    if (status == CVD_OK)
        cvd_text_printf(&x->reply, "{}");
    else
        cvd_http_request_refuse(x, status == CVD_ECANCELED ? CVD_STOPPING
                                   : status == CVD_EBUSY   ? CVD_NOT_READY
                                                           : CVD_FAILED);
    cvd_http_request_resume(x);
}

static void describe_races(void *context)
{
    cvd_http_request *x = context;
    if (!cvd_http_request_check_caller(x)) {
        cvd_http_request_resume(x);
        return;
    }
    const char *shape = MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, "shape");
    const char *batch = MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, "batch");
    cvd_instance *instance = cvd_http_request_acquire(x, x->entry);
    if (instance &&
        cvd_races_write(&x->reply, x->service->options.tuner, instance, shape, batch, &x->error))
        cvd_http_request_refuse(x, x->error.status == CVD_EINVAL ? CVD_BAD_REQUEST : CVD_NOT_READY);
    cvd_instance_release(instance);
    cvd_http_request_resume(x);
}

static void take_order(cvd_http_request *x, const cJSON *body)
{
    const cJSON *parameter;
    cJSON_ArrayForEach(parameter, cJSON_GetObjectItemCaseSensitive(body, "parameters"))
    {
        const char *key = parameter->string ? parameter->string : "";
        if (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0) {
            cvd_error_set(&x->error, CVD_EINVAL,
                          "a load cannot bring its own \"%.80s\": only the files that the server "
                          "was started with are read",
                          key);
            cvd_http_request_refuse(x, CVD_BAD_REQUEST);
            return;
        }
    }
    cvd_http_request_defer(x, x->service->loader, carry_out_order);
}

static cvd_status register_region(const cvd_http_request *x, const cJSON *body, cvd_error *err)
{
    const cJSON *key, *size, *offset;
    CVD_TRY(cvd_field_required(body, "key", CVD_A_STRING, &key, err));
    CVD_TRY(cvd_field_required(body, "byte_size", CVD_A_COUNT, &size, err));
    CVD_TRY(cvd_field_optional(body, "offset", CVD_A_COUNT, &offset, err));
    return cvd_regions_register(x->service->regions, x->route.region, key->valuestring,
                                offset ? (int64_t)offset->valuedouble : 0,
                                (int64_t)size->valuedouble, err);
}

static cvd_status manage_regions(cvd_http_request *x, const cJSON *body, cvd_error *err)
{
    const cvd_route_kind kind = x->route.kind;
    if (kind == CVD_ROUTE_REGION_STATUS)
        return cvd_regions_describe(x->service->regions, x->route.region, &x->reply, err);
    if (kind == CVD_ROUTE_REGION_REGISTER)
        CVD_TRY(register_region(x, body, err));
    if (kind == CVD_ROUTE_REGION_UNREGISTER)
        cvd_regions_unregister(x->service->regions, x->route.region);
    cvd_text_printf(&x->reply, kind == CVD_ROUTE_CUDA_STATUS ? "[]" : "{}");
    return CVD_OK;
}

static void answer(cvd_http_request *x, const cJSON *body)
{
    cvd_service *service = x->service;
    switch (x->route.kind) {
    case CVD_ROUTE_SERVER:
        cvd_encode_server_metadata(&x->reply, &service->options);
        break;
    case CVD_ROUTE_LIVE:
        cvd_text_printf(&x->reply, "{\"live\":true}");
        cvd_http_request_check_health(x);
        break;
    case CVD_ROUTE_READY:
        cvd_text_printf(&x->reply, "{\"ready\":true}");
        check_readiness(x);
        break;
    case CVD_ROUTE_MODEL_READY:
        cvd_encode_model_readiness(&x->reply, x->entry->name);
        check_readiness(x);
        break;
    case CVD_ROUTE_METRICS:
        cvd_metrics_write(&x->reply, &service->registry, cvd_now_ns());
        cvd_metrics_write_process(&x->reply, service);
        break;
    case CVD_ROUTE_PAGE:
    case CVD_ROUTE_PAGE_SCRIPT:
    case CVD_ROUTE_PAGE_STYLE:
        cvd_text_append(&x->reply, cvd_page_file_of(x->route.kind)->bytes,
                        cvd_page_file_of(x->route.kind)->length);
        break;
    case CVD_ROUTE_STATUS:
        cvd_status_write(&x->reply, service);
        break;
    case CVD_ROUTE_RACES:
        cvd_http_request_defer(x, service->reporter, describe_races);
        break;
    case CVD_ROUTE_MODEL:
    case CVD_ROUTE_MODEL_CONFIG:
        describe_model(x);
        break;
    case CVD_ROUTE_STATISTICS:
        cvd_statistics_write(&x->reply, x->entry ? x->entry : service->registry.entries,
                             x->entry ? 1 : service->registry.count);
        break;
    case CVD_ROUTE_INDEX:
        write_index(x, cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(body, "ready")));
        break;
    case CVD_ROUTE_LOAD:
    case CVD_ROUTE_UNLOAD:
        take_order(x, body);
        break;
    default:
        if (manage_regions(x, body, &x->error))
            cvd_http_request_refuse_by_status(x);
    }
}

void cvd_query_answer(cvd_http_request *x)
{
    const char *text = x->small_body.data, *end;
    cJSON *body = text ? cJSON_ParseWithOpts(text, &end, true) : NULL;
    if (text && !cJSON_IsObject(body)) {
        cvd_error_set(&x->error, CVD_EINVAL, "the body is not a JSON object");
        cvd_http_request_refuse(x, CVD_BAD_REQUEST);
    } else {
        answer(x, body);
    }
    cJSON_Delete(body);
}
