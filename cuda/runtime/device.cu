/* Opens a GPU and manages its memory. Opening only reads properties, and needs no context. */
#include "runtime/runtime.h"

#include <cstdio>
#include <new>

cvd_status cvd_cuda(cvd_error *err, cudaError_t rc, const char *action)
{
    if (rc == cudaSuccess)
        return CVD_OK;
    cudaGetLastError(); /* or a later, sound call would report it again */
    const cvd_status status = rc == cudaErrorMemoryAllocation ? CVD_ENOMEM : CVD_EDEVICE;
    return cvd_fail(err, status, "%s: %s", action, cudaGetErrorString(rc));
}

cvd_status cvd_cuda_select(const cvd_device *device, cvd_error *err)
{
    const int ordinal = static_cast<const cvd_cuda_device *>(device)->ordinal;
    return cvd_cuda(err, cudaSetDevice(ordinal), "open a CUDA context");
}

static cvd_status find_gpu(int ordinal, int *driver_version, cvd_error *err)
{
    int count = 0;
    const cudaError_t rc = cudaGetDeviceCount(&count);
    if (rc == cudaErrorNoDevice)
        return cvd_fail(err, CVD_ENOENT, "the NVIDIA driver sees no GPU");
    cudaDriverGetVersion(driver_version);
    if (rc == cudaErrorStubLibrary || (rc == cudaErrorInsufficientDriver && *driver_version == 0))
        return cvd_fail(err, CVD_ENOENT, "no NVIDIA driver is installed");
    CVD_TRY(cvd_cuda(err, rc, "start the NVIDIA driver"));
    if (ordinal >= count)
        return cvd_fail(err, CVD_EINVAL, "there is no GPU %d: the driver sees %d", ordinal, count);
    return CVD_OK;
}

/* 0 if the driver does not tell. */
static double clock_hz(cudaDeviceAttr which, int ordinal)
{
    int khz = 0;
    cvd_error ignored;
    cvd_cuda(&ignored, cudaDeviceGetAttribute(&khz, which, ordinal), "read a clock rate");
    return khz * 1e3;
}

static void set_peak_rates(cvd_cuda_device *device, int bus_bits)
{
    const double core_hz = clock_hz(cudaDevAttrClockRate, device->ordinal);
    for (int p = 0; p < CVD_PRECISION_COUNT; p++)
        device->peak_flops_per_s[p] =
            cvd_gpu_peak_flops_per_s(&device->gpu, core_hz, cvd_precision(p));
    device->peak_bytes_per_s =
        cvd_gpu_peak_bytes_per_s(clock_hz(cudaDevAttrMemoryClockRate, device->ordinal), bus_bits);
}

static cvd_status check_card(const cudaDeviceProp &card, cvd_error *err)
{
    const int capability = card.major * 10 + card.minor;
    if (capability < 75)
        return cvd_fail(err, CVD_EDEVICE, "%s has compute capability %d.%d; convd needs 7.5",
                        card.name, card.major, card.minor);
    /* Machine code also runs on later cards of its major version. Cards after Hopper use its PTX,
     * and Hopper itself needs its own kernels too. nvcc lists compute capability 8.0 as 800. */
    static const int built_for[] = {__CUDA_ARCH_LIST__};
    for (const int arch : built_for) {
        const bool runs = arch <= capability * 10 && (arch / 100 == card.major || arch == 900);
        if (runs && (capability != 90 || CVD_CUDA_HOPPER))
            return CVD_OK;
    }
    return cvd_fail(err, CVD_EDEVICE,
                    "this build has no kernels for %s; rebuild with -DCONVD_CUDA_CARDS=%d or =all",
                    card.name, capability);
}

cvd_status cvd_cuda_open(cvd_device **out, const cvd_device_options *options, cvd_error *err)
{
    int driver_version = 0;
    cudaDeviceProp card;
    CVD_TRY(find_gpu(options->ordinal, &driver_version, err));
    CVD_TRY(cvd_cuda(err, cudaGetDeviceProperties(&card, options->ordinal), "describe the GPU"));
    CVD_TRY(check_card(card, err));

    auto *device = new (std::nothrow) cvd_cuda_device{};
    if (!device)
        return cvd_fail(err, CVD_ENOMEM, "open the GPU: out of host memory");
    device->backend = &cvd_cuda_backend;
    device->ordinal = options->ordinal;
    device->gpu = {card.major, card.minor, card.multiProcessorCount};
    if (options->multiprocessors > 0 && options->multiprocessors < card.multiProcessorCount &&
        cvd_cuda_partition(device, options->multiprocessors, err)) {
        cvd_cuda_close(device);
        return err->status;
    }
    snprintf(device->spec, sizeof device->spec, "cuda:%d", options->ordinal);
    snprintf(device->name, sizeof device->name, "%.127s", card.name);
    snprintf(device->key, sizeof device->key, "%s, sm_%d%d, %d multiprocessors, %d KiB L2",
             device->name, card.major, card.minor, device->gpu.multiprocessors,
             card.l2CacheSize / 1024);
    snprintf(device->identity, sizeof device->identity, "pci-%04x:%02x:%02x", card.pciDomainID,
             card.pciBusID, card.pciDeviceID);
    snprintf(device->driver, sizeof device->driver, "CUDA %d.%d", driver_version / 1000,
             driver_version % 1000 / 10);
    device->precisions = 1U << CVD_FP32 | 1U << CVD_TF32 | 1U << CVD_FP16 | 1U << CVD_BFLOAT16;
    if (cvd_gpu_is_hopper(&device->gpu))
        device->precisions |= 1U << CVD_INT8 | 1U << CVD_FP8;
    device->default_precision = CVD_TF32;
    device->default_max_batch = 64;
    device->default_workers = 2; /* one's upload overlaps the other's arithmetic */
    set_peak_rates(device, card.memoryBusWidth);
    *out = device;
    return CVD_OK;
}

void cvd_cuda_close(cvd_device *device)
{
    auto *self = static_cast<cvd_cuda_device *>(device);
    cvd_cuda_end_partition(self);
    delete self;
}

cvd_status cvd_cuda_alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                          cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(device, err));
    const bool pinned = kind == CVD_MEMORY_PINNED;
    char action[64];
    snprintf(action, sizeof action, "reserve %zu bytes of %s memory", bytes,
             pinned ? "pinned" : "GPU");
    return cvd_cuda(err, pinned ? cudaMallocHost(out, bytes) : cudaMalloc(out, bytes), action);
}

void cvd_cuda_release(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    cvd_error ignored;
    cvd_cuda_select(device, &ignored);
    if (kind == CVD_MEMORY_PINNED)
        cudaFreeHost(memory);
    else
        cudaFree(memory);
}

cvd_status cvd_cuda_copy(cvd_device *device, void *to, const void *from, size_t bytes,
                         cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(device, err));
    CVD_TRY(cvd_cuda(err, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread),
                     "copy"));
    return cvd_cuda(err, cudaStreamSynchronize(cudaStreamPerThread), "copy");
}

cvd_status cvd_cuda_fill(cvd_device *device, void *d_to, int byte, size_t bytes, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(device, err));
    CVD_TRY(cvd_cuda(err, cudaMemsetAsync(d_to, byte, bytes, cudaStreamPerThread), "fill"));
    return cvd_cuda(err, cudaStreamSynchronize(cudaStreamPerThread), "fill");
}
