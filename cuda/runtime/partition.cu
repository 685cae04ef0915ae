/* Restricts convd to some of a GPU's multiprocessors, with a green context. The hardware then runs
 * no block of its streams anywhere else, whichever kernel or library it comes from. */
#include "runtime/driver.h"

/* Only works out the split, which needs no context. */
static cvd_status set_apart(int ordinal, int count, CUdevice *card, CUdevResource *part,
                            cvd_error *err)
{
    CUdevResource all;
    unsigned parts = 1;
    CVD_TRY(CVD_DRIVER(err, cuDeviceGet, card, ordinal));
    CVD_TRY(CVD_DRIVER(err, cuDeviceGetDevResource, *card, &all, CU_DEV_RESOURCE_TYPE_SM));
    CVD_TRY(CVD_DRIVER(err, cuDevSmResourceSplitByCount, part, &parts, &all, nullptr, 0U,
                       unsigned(count)));
    return parts == 1 ? CVD_OK : cvd_fail(err, CVD_EINVAL, "this GPU cannot set so many apart");
}

cvd_status cvd_cuda_partition(cvd_cuda_device *device, int most, cvd_error *err)
{
    /* The driver rounds up to what the hardware can set apart, so round down first. */
    const int unit = device->gpu.major >= 9 ? 8 : device->gpu.major == 8 ? 4 : 2;
    if (most < unit)
        return cvd_fail(err, CVD_EINVAL,
                        "--sm-limit %d: this GPU sets apart %d multiprocessors at a time", most,
                        unit);
    CUdevice card;
    CUdevResource part;
    if (set_apart(device->ordinal, most / unit * unit, &card, &part, err))
        return cvd_wrap(err, "--sm-limit %d", most);
    if (part.sm.smCount > unsigned(most))
        return cvd_fail(err, CVD_EINVAL, "--sm-limit %d: this GPU cannot set so many apart", most);
    device->partitioned = true;
    device->gpu.multiprocessors = int(part.sm.smCount);
    return CVD_OK;
}

static cvd_status open_partition(cvd_cuda_device *device, cvd_error *err)
{
    CUdevice card;
    CUdevResource part;
    CUdevResourceDesc description;
    CVD_TRY(set_apart(device->ordinal, device->gpu.multiprocessors, &card, &part, err));
    CVD_TRY(CVD_DRIVER(err, cuDevResourceGenerateDesc, &description, &part, 1U));
    return CVD_DRIVER(err, cuGreenCtxCreate, &device->partition, description, card,
                      unsigned(CU_GREEN_CTX_DEFAULT_STREAM));
}

void cvd_cuda_end_partition(cvd_cuda_device *device)
{
    cvd_error ignored;
    if (device->partition)
        CVD_DRIVER(&ignored, cuGreenCtxDestroy, device->partition);
}

cvd_status cvd_cuda_open_stream(cvd_cuda_device *device, cudaStream_t *out, cvd_error *err)
{
    if (!device->partitioned)
        return cvd_cuda(err, cudaStreamCreateWithFlags(out, cudaStreamNonBlocking),
                        "create a stream");
    const std::lock_guard<std::mutex> guard(device->partition_lock);
    if (!device->partition)
        CVD_TRY(open_partition(device, err));
    return CVD_DRIVER(err, cuGreenCtxStreamCreate, out, device->partition,
                      unsigned(CU_STREAM_NON_BLOCKING), 0);
}
