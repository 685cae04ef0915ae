#include "server/kserve/control.h"

#include "server/kserve/metadata.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool is_loading(cvd_control operation)
{
    return operation == CVD_CONTROL_LOAD || operation == CVD_CONTROL_UNLOAD;
}

bool cvd_control_check_allowed(cvd_call *call, cvd_control operation)
{
    if (is_loading(operation) && !call->service->options.control)
        return cvd_call_refuse(
            call, CVD_FORBIDDEN,
            "loading and unloading are off; --allow-model-control turns them on");
    if (operation >= CVD_CONTROL_REGION_STATUS && !call->service->regions)
        return cvd_call_refuse(call, CVD_FORBIDDEN, CVD_SHARED_MEMORY_IS_OFF);
    return true;
}

cvd_status cvd_control_check_parameter(const cvd_control_request *request, const char *key,
                                       cvd_error *err)
{
    if (is_loading(request->operation) &&
        (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0))
        return cvd_fail(err, CVD_EINVAL,
                        "a load cannot bring its own \"%.80s\": only the files that the server "
                        "was started with are read",
                        key);
    return CVD_OK;
}

cvd_status cvd_control_set_handle(cvd_control_request *request, const void *handle, size_t bytes,
                                  cvd_error *err)
{
    if (bytes == 0 || bytes > sizeof request->handle)
        return cvd_fail(err, CVD_EINVAL, "it has %zu bytes, expected a cudaIpcMemHandle_t", bytes);
    request->region.handle = memcpy(request->handle, handle, bytes);
    request->region.handle_bytes = bytes;
    return CVD_OK;
}

/* A model that was unloaded or skipped on purpose is left out of the server's readiness. */
static void check_readiness(cvd_call *call)
{
    if (call->entry) {
        cvd_call_check_ready(call, call->entry);
        return;
    }
    CVD_FOR_EACH_MODEL (entry, &call->service->registry, NULL)
        if (entry->phase == CVD_MODEL_LOADING && !cvd_call_check_ready(call, entry))
            return;
}

static void probe(const cvd_control_request *request)
{
    cvd_call *call = request->call;
    call->asks_readiness = request->operation != CVD_CONTROL_LIVE;
    if (cvd_call_check_health(call) && call->asks_readiness)
        check_readiness(call);
    if (call->outcome != CVD_ANSWERED)
        return;
    cJSON *root = cJSON_CreateObject();
    if (call->entry)
        cJSON_AddStringToObject(root, "name", call->entry->name);
    cJSON_AddTrueToObject(root, call->asks_readiness ? "ready" : "live");
    request->write(call, root);
}

static void write_description(const cvd_control_request *request)
{
    cvd_call *call = request->call;
    const cvd_instance_info *info = cvd_instance_describe(call->instance);
    request->write(call, request->operation == CVD_CONTROL_MODEL
                             ? cvd_model_metadata(&call->service->registry, call->entry->name,
                                                  call->wanted_version, info)
                             : cvd_model_config(call->entry->name, info));
    cvd_instance_release(call->instance);
    call->instance = NULL;
}

static void describe_loaded_model(void *context)
{
    const cvd_control_request *request = context;
    write_description(request);
    request->call->codec->done(request->call);
}

static void describe_model(cvd_control_request *request)
{
    if (!cvd_call_take_model(request->call))
        return;
    if (request->call->instance)
        write_description(request);
    else
        cvd_call_await_model(request->call, describe_loaded_model, request);
}

static void load_or_unload(void *context)
{
    const cvd_control_request *request = context;
    cvd_call *call = request->call;
    const cvd_server_options *options = &call->service->options;
    const cvd_status status = options->control(
        options->context, request->model, request->operation == CVD_CONTROL_LOAD, &call->error);
    if (status == CVD_OK)
        request->write(call, cJSON_CreateObject());
    else if (status == CVD_ENOENT && !cvd_registry_find(&call->service->registry, request->model,
                                                        CVD_LATEST_VERSION, &call->error))
        cvd_call_fail(call);
    else
        cvd_call_fail_as(call, status == CVD_ECANCELED ? CVD_STOPPING
                               : status == CVD_EBUSY   ? CVD_NOT_READY
                                                       : CVD_FAILED);
    call->codec->done(call);
}

static void add_region(void *list, const cvd_region_spec *region)
{
    cJSON *item = cvd_put_row(list);
    cJSON_AddStringToObject(item, "name", region->name);
    if (region->device) {
        cvd_put_exact_count(item, "device_id", (uint64_t)region->device_id);
    } else {
        cJSON_AddStringToObject(item, "key", region->key);
        cvd_put_exact_count(item, "offset", (uint64_t)region->offset_bytes);
    }
    cvd_put_exact_count(item, "byte_size", (uint64_t)region->bytes);
}

static void list_regions(const cvd_control_request *request)
{
    cvd_call *call = request->call;
    cJSON *list = cJSON_CreateArray();
    const cvd_status status =
        cvd_regions_list(call->service->regions, request->operation == CVD_CONTROL_CUDA_STATUS,
                         request->region.name, add_region, list, &call->error);
    request->write(call, list);
    if (status != CVD_OK)
        cvd_call_fail(call);
}

static cvd_status find_device(const cvd_server_options *options, cvd_region_spec *region,
                              cvd_error *err)
{
    char spec[32];
    snprintf(spec, sizeof spec, "cuda:%" PRId64, region->device_id);
    for (int i = 0; i < options->device_count; i++) {
        region->device = options->devices[i];
        if (region->device->backend->open_shared && strcmp(region->device->spec, spec) == 0)
            return CVD_OK;
    }
    return cvd_fail(err, CVD_EINVAL,
                    "`device_id` is %" PRId64 ", but the server does not run on %s (--device)",
                    region->device_id, spec);
}

static void change_regions(cvd_control_request *request)
{
    cvd_call *call = request->call;
    cvd_regions *regions = call->service->regions;
    cvd_region_spec *region = &request->region;
    const bool on_device = request->operation >= CVD_CONTROL_CUDA_STATUS;
    if (request->operation == CVD_CONTROL_REGION_UNREGISTER ||
        request->operation == CVD_CONTROL_CUDA_UNREGISTER) {
        cvd_regions_unregister(regions, on_device, region->name);
    } else if ((on_device && find_device(&call->service->options, region, &call->error)) ||
               cvd_regions_register(regions, region, &call->error)) {
        request->name_is_taken = cvd_regions_have(regions, region->name);
        cvd_call_fail(call);
        return;
    }
    request->write(call, cJSON_CreateObject());
}

static void change_cuda_regions(void *context)
{
    cvd_control_request *request = context;
    change_regions(request);
    request->call->codec->done(request->call);
}

void cvd_control_answer(cvd_control_request *request)
{
    cvd_call *call = request->call;
    cvd_service *service = call->service;
    switch (request->operation) {
    case CVD_CONTROL_SERVER:
        request->write(call, cvd_server_metadata(&service->options));
        break;
    case CVD_CONTROL_MODEL:
    case CVD_CONTROL_MODEL_CONFIG:
        describe_model(request);
        break;
    case CVD_CONTROL_STATISTICS:
        request->write(call, cvd_model_statistics(&service->registry,
                                                  call->entry ? call->entry->name : NULL,
                                                  call->wanted_version));
        break;
    case CVD_CONTROL_INDEX:
        request->write(call, cvd_repository_index(&service->registry, request->only_ready));
        break;
    case CVD_CONTROL_LOAD:
    case CVD_CONTROL_UNLOAD:
        cvd_call_defer(call, service->loader, load_or_unload, request);
        break;
    case CVD_CONTROL_REGION_STATUS:
    case CVD_CONTROL_CUDA_STATUS:
        list_regions(request);
        break;
    case CVD_CONTROL_REGION_REGISTER:
    case CVD_CONTROL_REGION_UNREGISTER:
        change_regions(request);
        break;
    case CVD_CONTROL_CUDA_REGISTER:
    case CVD_CONTROL_CUDA_UNREGISTER:
        cvd_call_defer(call, service->reporter, change_cuda_regions, request);
        break;
    default:
        probe(request);
    }
}
