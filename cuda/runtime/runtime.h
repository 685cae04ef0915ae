/* runtime.h: the CUDA backend's device and stream, and the functions behind its cvd_backend. */
#pragma once

#include <cuda_runtime.h>
#include <mutex>

extern "C" {
#include "backend/device.h"
#include "backend/weights.h"
#include "base/arith.h"
#include "common/gpu.h"
#include "common/packing.h"
}

struct cvd_cuda_device : cvd_device {
    int ordinal;
    cvd_gpu gpu;
    bool partitioned;                /* it keeps to gpu.multiprocessors, and the card has more */
    std::mutex partition_lock;       /* held while a stream is opened in the partition */
    struct CUgreenCtx_st *partition; /* null until the first stream needs it */
};

/* What a launch knows of those around it while a graph is captured. Each capture starts it anew. */
struct cvd_neighbours {
    cvd_device_span upcoming;  /* the next one's weights */
    cvd_footprint before, own; /* a launch may fill in its own */
};

struct cvd_cuda_stream : cvd_stream {
    cudaStream_t handle;
    struct cublasLtContext *cublaslt; /* made when a launch first needs it */
    cvd_neighbours neighbours;
};

inline const cvd_gpu *cvd_cuda_gpu(const cvd_device *device)
{
    return &static_cast<const cvd_cuda_device *>(device)->gpu;
}

inline cudaStream_t cvd_cuda_handle(const cvd_stream *stream)
{
    return static_cast<const cvd_cuda_stream *>(stream)->handle;
}

/* CVD_OK for cudaSuccess; otherwise the action and CUDA's own text. */
cvd_status cvd_cuda(cvd_error *err, cudaError_t rc, const char *action);

/* CUDA keeps a current device per thread, so every way into the backend starts with this.
 * The first call makes the process's context. */
cvd_status cvd_cuda_select(const cvd_device *device, cvd_error *err);

extern const cvd_backend cvd_cuda_backend;

/* device.cu */
cvd_status cvd_cuda_open(cvd_device **out, const cvd_device_options *options, cvd_error *err);
void cvd_cuda_close(cvd_device *device);
cvd_status cvd_cuda_alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                          cvd_error *err);
void cvd_cuda_release(cvd_device *device, cvd_memory_kind kind, void *memory);
cvd_status cvd_cuda_copy(cvd_device *device, void *to, const void *from, size_t bytes,
                         cvd_error *err);
cvd_status cvd_cuda_fill(cvd_device *device, void *d_to, int byte, size_t bytes, cvd_error *err);

/* partition.cu */
cvd_status cvd_cuda_partition(cvd_cuda_device *device, int most_multiprocessors, cvd_error *err);
void cvd_cuda_end_partition(cvd_cuda_device *device);
cvd_status cvd_cuda_open_stream(cvd_cuda_device *device, cudaStream_t *out, cvd_error *err);

/* gauges.cu */
bool cvd_cuda_read_gauges(cvd_device *device, cvd_device_reading *out);

/* ipc.cu */
cvd_status cvd_cuda_open_shared(cvd_device *device, const void *handle, size_t handle_bytes,
                                size_t bytes, void **d_out, cvd_error *err);
void cvd_cuda_close_shared(cvd_device *device, void *d_memory);

/* program.cu */
cvd_status cvd_cuda_stream_create(cvd_stream **out, cvd_device *device, cvd_error *err);
void cvd_cuda_stream_destroy(cvd_stream *stream);
cvd_status cvd_cuda_wait(cvd_stream *stream, cvd_error *err);
cvd_status cvd_cuda_program_create(cvd_program **out, cvd_stream *stream,
                                   const cvd_launch *launches, size_t count, cvd_error *err);
void cvd_cuda_program_destroy(cvd_program *program);
cvd_status cvd_cuda_program_run(cvd_program *program, cvd_error *err);
cvd_status cvd_cuda_program_time(cvd_program *program, double *seconds, int count, cvd_error *err);

/* transfer.cu */
cvd_status cvd_cuda_ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                           int count, cvd_error *err);
cvd_status cvd_cuda_egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                           cvd_type type, void *to, cvd_error *err);
