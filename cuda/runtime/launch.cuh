/* launch.cuh: a kernel with its grid and arguments, and programmatic dependent launch (PDL).
 *
 * From Hopper on, PDL lets a kernel start while the one before it still runs. So every kernel that
 * goes through cvd_kernel_call calls cvd_grid_dependency_wait before it reads or writes an
 * activation, and never reads one through __ldg or a const __restrict__ pointer, since such loads
 * may move above the wait. */
#pragma once

#include "common/element.cuh"

/* Once every block has called this, the next kernel may start its prologue. A launch takes longer
 * than a small layer, so call it early. */
CVD_DEVICE void cvd_launch_dependents()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Waits until earlier kernels have finished and their writes are visible. */
CVD_DEVICE void cvd_grid_dependency_wait()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

CVD_DEVICE void cvd_await_inputs()
{
    cvd_launch_dependents();
    cvd_grid_dependency_wait();
}

enum { CVD_BLOCK_THREADS = 256 };

/* A grid for CVD_FOR_EACH over this many items. */
inline unsigned cvd_blocks_for(int64_t items)
{
    return unsigned(cvd_min(cvd_ceil_div(items, CVD_BLOCK_THREADS), 1 << 20));
}

#define CVD_FOR_EACH(index, count)                                                                 \
    for (int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; index < (count);          \
         index += int64_t(gridDim.x) * blockDim.x)

/* Returns *index % size and leaves *index / size, avoiding the slow 64-bit division if it can. */
CVD_DEVICE int cvd_divmod(int64_t *index, int size)
{
    const int64_t quotient = *index >> 32 ? *index / size : uint32_t(*index) / uint32_t(size);
    const int remainder = int(*index - quotient * size);
    *index = quotient;
    return remainder;
}

/* The state of most algorithms. */
template <class Args>
struct cvd_kernel_call {
    Args args;
    void (*kernel)(Args);
    unsigned grid;
    unsigned threads = CVD_BLOCK_THREADS;
    unsigned shared_bytes = 0;
    unsigned cluster = 1;

    cvd_status enqueue(cvd_stream *stream, cvd_error *err) const
    {
        cudaLaunchAttribute attributes[2] = {};
        unsigned count = 0;
        if (cvd_cuda_gpu(stream->device)->major >= 9) {
            attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
            attributes[count++].val.programmaticStreamSerializationAllowed = 1;
        }
        if (cluster > 1) {
            attributes[count].id = cudaLaunchAttributeClusterDimension;
            attributes[count++].val.clusterDim = {cluster, 1, 1};
        }
        const cudaLaunchConfig_t config = {
            grid, threads, shared_bytes, cvd_cuda_handle(stream), attributes, count};
        return cvd_cuda(err, cudaLaunchKernelEx(&config, kernel, args), "launch a kernel");
    }

    /* As cvd_algorithm.run. */
    static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
    {
        return static_cast<const cvd_kernel_call *>(state)->enqueue(stream, err);
    }
};
