/* cp_async.cuh: asynchronous copies from global to shared memory. Before compute capability 8.0
 * they are ordinary loads and stores. */
#pragma once

#include "common/element.cuh"

/* Writes 16 bytes, of which those past the first `bytes` are zeros. */
CVD_DEVICE void cvd_cp_async_16(void *to, const void *d_from, int bytes = 16)
{
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(cvd_shared_address(to)),
        "l"(d_from), "r"(bytes)
        : "memory");
#else
    /* On these cards, callers copy only whole floats. */
    const uint4 words = bytes ? *static_cast<const uint4 *>(d_from) : uint4{};
    *static_cast<uint4 *>(to) = {words.x, bytes > 4 ? words.y : 0, bytes > 8 ? words.z : 0,
                                 bytes > 12 ? words.w : 0};
#endif
}

/* Likewise for 8 bytes, but only from compute capability 8.0 on. */
CVD_DEVICE void cvd_cp_async_8(void *to, const void *d_from, int bytes)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(cvd_shared_address(to)),
                 "l"(d_from), "r"(bytes)
                 : "memory");
}

/* Writes a float, or zero if it is not wanted. */
CVD_DEVICE void cvd_cp_async_4(void *to, const void *d_from, bool wanted)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(cvd_shared_address(to)),
                 "l"(d_from), "r"(wanted ? 4 : 0)
                 : "memory");
#else
    *static_cast<float *>(to) = wanted ? *static_cast<const float *>(d_from) : 0;
#endif
}

/* Closes a group of this thread's copies. */
CVD_DEVICE void cvd_cp_async_commit()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all but this thread's last PENDING groups. */
template <int PENDING>
CVD_DEVICE void cvd_cp_async_wait()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
