#include "common/gpu.h"

#include "base/arith.h"

/* Operations per clock and multiprocessor; a multiply-add is two. A type that the tensor cores lack
 * has the rate of fp32. These are data-centre cards': GeForce tensor cores have half as many. */
static const struct {
    int major, minor;
    int fp32, tf32, fp16, bf16;
    double tensor_clock_share; /* Hopper rates its tensor cores at 1,830 of its 1,980 MHz */
} architectures[] = {
    {7, 5, 128, 128, 1024, 128, 1},
    {8, 0, 128, 1024, 2048, 2048, 1},
    {8, 6, 256, 512, 1024, 1024, 1},
    {8, 9, 256, 512, 1024, 1024, 1},
    {9, 0, 256, 2048, 4096, 4096, 1830.0 / 1980},
};

double cvd_gpu_peak_flops_per_s(const cvd_gpu *gpu, double clock_hz, cvd_precision precision)
{
    for (size_t i = 0; i < CVD_COUNT(architectures); i++) {
        if (architectures[i].major != gpu->major || architectures[i].minor != gpu->minor)
            continue;
        const double share = architectures[i].tensor_clock_share;
        const double bytes = cvd_gpu_is_hopper(gpu) ? 2 * architectures[i].fp16 * share : 0;
        const double per_clock[CVD_PRECISION_COUNT] = {
            [CVD_FP32] = architectures[i].fp32,
            [CVD_TF32] = architectures[i].tf32 * share,
            [CVD_FP16] = architectures[i].fp16 * share,
            [CVD_BFLOAT16] = architectures[i].bf16 * share,
            [CVD_INT8] = bytes,
            [CVD_FP8] = bytes,
        };
        return per_clock[precision] * gpu->multiprocessors * clock_hz;
    }
    return 0;
}

double cvd_gpu_peak_bytes_per_s(double memory_clock_hz, int bus_bits)
{
    return 2 * memory_clock_hz * bus_bits / 8; /* a transfer on each edge of the clock */
}
