/* gpu.h: what planning knows about a card. Everything in plan/ is plain C that needs no GPU. */
#pragma once

#include "backend/step.h"

typedef struct {
    int major, minor; /* compute capability */
    int multiprocessors;
} cvd_gpu;

/* The cost models' constants are an H100's. They only rank candidates; the race decides. */
#define CVD_GPU_CLOCK_HZ 1.7e9
#define CVD_GPU_MEMORY_BYTES_PER_S 2.8e12
#define CVD_GPU_LAUNCH_S 2e-6

/* Hopper's shared memory per multiprocessor, and what the driver keeps of it for each block. */
enum { CVD_HOPPER_SHARED_BYTES = 228 * 1024, CVD_HOPPER_BLOCK_RESERVE_BYTES = 1024 };

static inline bool cvd_gpu_is_hopper(const cvd_gpu *gpu)
{
    return gpu->major == 9 && gpu->minor == 0;
}

/* The time of a kernel that only streams this many bytes. */
static inline double cvd_gpu_streaming_s(double bytes)
{
    return CVD_GPU_LAUNCH_S + bytes / CVD_GPU_MEMORY_BYTES_PER_S;
}

static inline int64_t cvd_conv_pixels(const cvd_conv *conv)
{
    return (int64_t)conv->n * conv->p * conv->q;
}

/* Whether the convolution is a plain matrix product of its input as that lies in memory. */
static inline bool cvd_conv_is_pointwise(const cvd_conv *conv)
{
    return conv->r == 1 && conv->s == 1 && conv->stride_h == 1 && conv->stride_w == 1 &&
           !conv->pad_top && !conv->pad_left && !conv->pad_bottom && !conv->pad_right;
}

/* A launch's blocks, and the shared memory that each claims. */
typedef struct {
    int grid, shared_bytes;
} cvd_footprint;
