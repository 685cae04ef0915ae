/* runtime.h: the CPU device as its algorithms see it. A stream has no queue: whatever is enqueued
 * runs at once, on the calling thread and the device's pool. */
#pragma once

#include "backend/device.h"
#include "cpu/kernels.h"
#include "cpu/runtime/threads.h"

typedef struct {
    cvd_device base;
    const cvd_kernels *kernels;
    cvd_threads *pool;
} cvd_cpu_device;

static inline const cvd_kernels *cvd_cpu_kernels(const cvd_device *device)
{
    return ((const cvd_cpu_device *)device)->kernels;
}

/* Runs a loop whose items each touch about item_floats numbers, in runs worth a thread's while. */
void cvd_cpu_loop(cvd_stream *stream, int64_t count, int64_t item_floats, cvd_loop_body *body,
                  const void *context);

/* Writes the first `count` images of the view as [C][H][W] each, image_pitch floats apart. */
void cvd_cpu_to_planes(cvd_stream *stream, const cvd_view *view, const float *from, int64_t count,
                       float *to, int64_t image_pitch);

/* The backend table's entries of the same names. */
cvd_status cvd_cpu_ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                          int count, cvd_error *err);
cvd_status cvd_cpu_egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                          cvd_type type, void *to, cvd_error *err);
