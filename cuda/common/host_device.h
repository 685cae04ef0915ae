/* host_device.h: marks index arithmetic that kernels use and that tests run without a GPU. */
#pragma once

#ifdef __CUDACC__
#define CVD_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define CVD_HOST_DEVICE static inline
#endif

CVD_HOST_DEVICE int cvd_lesser(int a, int b)
{
    return a < b ? a : b;
}
