/* kernels.cuh: the compiled kernels. Each type has a file of its own, to compile in parallel. */
#pragma once

#include "conv/hopper/igemm/persistent.cuh"
#include "conv/hopper/igemm/single_wave.cuh"
#include "conv/hopper/igemm/split_k.cuh"

namespace hopper
{

#define CVD_PERSISTENT(...) cvd_igemm_persistent<igemm_tile<T, __VA_ARGS__, QUANTISED>>,
#define CVD_SPLIT_K(...) cvd_igemm_split_k<igemm_tile<T, __VA_ARGS__>>,
#define CVD_SINGLE_WAVE(...) cvd_igemm_single_wave<igemm_tile<T, __VA_ARGS__>>,

template <class T, bool QUANTISED>
igemm_kernel igemm_kernel_at(int index)
{
    if constexpr (sizeof(T) == 1) {
        const igemm_kernel kernels[] = {CVD_IGEMM_QUANT_TILES(CVD_PERSISTENT)};
        return kernels[index - CVD_IGEMM_FIRST_QUANT_KERNEL];
    } else if constexpr (QUANTISED) {
        const igemm_kernel kernels[] = {CVD_IGEMM_QUANTISING_TILES(CVD_PERSISTENT)};
        return kernels[index - CVD_IGEMM_FIRST_QUANTISING_KERNEL];
    } else {
        const igemm_kernel kernels[] = {CVD_IGEMM_TILES(CVD_PERSISTENT) CVD_IGEMM_SPLIT_TILES(
            CVD_SPLIT_K) CVD_IGEMM_DIRECT_TILES(CVD_SINGLE_WAVE)};
        return kernels[index];
    }
}

} // namespace hopper
