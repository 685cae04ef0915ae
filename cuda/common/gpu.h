/* gpu.h: what tilings and cost models know about a card. They are plain C and need no GPU. */
#pragma once

#include "backend/algorithm.h"

#include <math.h>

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

/* How many blocks, each with this much shared memory, fit on one multiprocessor. */
static inline int cvd_gpu_blocks_by_memory(int shared_bytes)
{
    return CVD_HOPPER_SHARED_BYTES / (shared_bytes + CVD_HOPPER_BLOCK_RESERVE_BYTES);
}

/* How many of a grid's blocks the busiest multiprocessor gets. */
static inline double cvd_gpu_busiest_blocks(const cvd_gpu *gpu, int64_t grid)
{
    return ceil((double)grid / gpu->multiprocessors);
}

/* The cycles that it takes to stream those of a step's bytes that the L2 cache does not hold. */
static inline double cvd_gpu_uncached_cycles(const cvd_step *step)
{
    const double cached_bytes = 20e6;
    return fmax(cvd_step_bytes(step) - cached_bytes, 0) / CVD_GPU_MEMORY_BYTES_PER_S *
           CVD_GPU_CLOCK_HZ;
}

/* The time of a kernel that only streams this many bytes. */
static inline double cvd_gpu_streaming_s(double bytes)
{
    return CVD_GPU_LAUNCH_S + bytes / CVD_GPU_MEMORY_BYTES_PER_S;
}

/* The rates that a card cannot exceed, as its data sheet works them out: dense, with fp32 sums, on
 * the multiprocessors in use, at its highest clock. 0 for an unknown architecture. */
double cvd_gpu_peak_flops_per_s(const cvd_gpu *gpu, double clock_hz, cvd_precision precision);
double cvd_gpu_peak_bytes_per_s(double memory_clock_hz, int bus_bits);

/* A launch's blocks, and the shared memory that each claims. */
typedef struct {
    int grid, shared_bytes;
} cvd_footprint;
