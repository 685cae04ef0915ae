/* Maps GPU memory that a client has exported, which is Triton's CUDA shared memory. */
#include "runtime/driver.h"

#include <cstring>

/* The size is the client's claim, and a copy past the real end must not be tried. */
static cvd_status check_size(void *d_memory, size_t bytes, cvd_error *err)
{
    const auto start = reinterpret_cast<CUdeviceptr>(d_memory);
    CUdeviceptr base = 0;
    size_t size = 0;
    CVD_TRY(CVD_DRIVER(err, cuMemGetAddressRange, &base, &size, start));
    const size_t available = size - (start - base);
    if (bytes > available)
        return cvd_fail(err, CVD_EINVAL, "`byte_size` is %zu, but the handle has %zu bytes", bytes,
                        available);
    return CVD_OK;
}

cvd_status cvd_cuda_open_shared(cvd_device *device, const void *handle, size_t handle_bytes,
                                size_t bytes, void **d_out, cvd_error *err)
{
    cudaIpcMemHandle_t exported;
    if (handle_bytes != sizeof exported)
        return cvd_fail(err, CVD_EINVAL, "`raw_handle` has %zu bytes, expected %zu", handle_bytes,
                        sizeof exported);
    memcpy(&exported, handle, sizeof exported);
    CVD_TRY(cvd_cuda_select(device, err));
    void *d_memory = nullptr;
    if (cvd_cuda(err, cudaIpcOpenMemHandle(&d_memory, exported, cudaIpcMemLazyEnablePeerAccess),
                 "open `raw_handle`"))
        return err->status = CVD_EINVAL;
    if (check_size(d_memory, bytes, err)) {
        cvd_cuda_close_shared(device, d_memory);
        return err->status;
    }
    *d_out = d_memory;
    return CVD_OK;
}

void cvd_cuda_close_shared(cvd_device *device, void *d_memory)
{
    cvd_error ignored;
    cvd_cuda_select(device, &ignored);
    cvd_cuda(&ignored, cudaIpcCloseMemHandle(d_memory), "close shared memory");
}
