/* everywhere.h: marks an inline function that both the host's compiler and nvcc compile. */
#pragma once

#ifdef __CUDACC__
#define CVD_EVERYWHERE static inline __host__ __device__
#else
#define CVD_EVERYWHERE static inline
#endif
