#include "engine/handle.h"

#include <stdlib.h>

cvd_status cvd_handle_create(cvd_handle **out, cvd_device *device, cvd_error *err)
{
    cvd_handle *handle = calloc(1, sizeof *handle);
    if (!handle)
        return cvd_fail(err, CVD_ENOMEM, "set up a worker: out of host memory");
    pthread_mutex_init(&handle->binding_lock, NULL);
    if (device->backend->stream_create(&handle->stream, device, err) ||
        device->backend->stream_create(&handle->binding_stream, device, err)) {
        cvd_handle_destroy(handle);
        return err->status;
    }
    *out = handle;
    return CVD_OK;
}

static void destroy_stream(cvd_stream *stream)
{
    if (stream)
        stream->device->backend->stream_destroy(stream);
}

void cvd_handle_destroy(cvd_handle *handle)
{
    if (!handle)
        return;
    destroy_stream(handle->binding_stream);
    destroy_stream(handle->stream);
    pthread_mutex_destroy(&handle->binding_lock);
    free(handle);
}

cvd_status cvd_handle_claim(cvd_handle *handle, const cvd_needs *needed, const cvd_needs *wanted,
                            cvd_handle_memory *out, cvd_error *err)
{
    const cvd_block_request on_device = {.device = handle->stream->device,
                                         .kind = CVD_MEMORY_DEVICE,
                                         .needed_bytes = needed->device_bytes,
                                         .wanted_bytes = wanted->device_bytes,
                                         .purpose = "each worker's activations and workspace",
                                         .options = "--max-batch, --workspace-limit or --workers"};
    const cvd_block_request outputs = {.device = handle->stream->device,
                                       .kind = CVD_MEMORY_PINNED,
                                       .needed_bytes = needed->output_bytes,
                                       .wanted_bytes = wanted->output_bytes,
                                       .purpose = "each worker's outputs",
                                       .options = "--max-batch or --workers"};
    CVD_TRY(cvd_block_claim(&handle->device_blocks, &on_device, &out->on_device, err));
    return cvd_block_claim(&handle->output_blocks, &outputs, &out->outputs, err);
}

void cvd_handle_unclaim(cvd_handle_memory *memory)
{
    cvd_block_unclaim(memory->on_device);
    cvd_block_unclaim(memory->outputs);
    *memory = (cvd_handle_memory){0};
}

uint64_t cvd_handle_progress(const cvd_handle *handle)
{
    const cvd_backend *backend = handle->stream->device->backend;
    return backend->progress ? backend->progress(handle->stream) : 0;
}
