/* kernels.cuh: the compiled kernels. Each type's are built in a file of their own. */
#pragma once

#include "conv/hopper/igemm/persistent.cuh"
#include "conv/hopper/igemm/single_wave.cuh"
#include "conv/hopper/igemm/split_k.cuh"

namespace hopper
{

using igemm_kernel = void (*)(igemm_args);

/* By cvd_igemm_choice.kernel. */
template <class T>
igemm_kernel igemm_kernel_at(int index)
{
#define CVD_PERSISTENT(...) cvd_igemm_persistent<igemm_tile<T, __VA_ARGS__>>,
#define CVD_SPLIT_K(...) cvd_igemm_split_k<igemm_tile<T, __VA_ARGS__>>,
#define CVD_SINGLE_WAVE(...) cvd_igemm_single_wave<igemm_tile<T, __VA_ARGS__>>,
    const igemm_kernel kernels[] = {CVD_IGEMM_TILES(CVD_PERSISTENT) CVD_IGEMM_SPLIT_TILES(
        CVD_SPLIT_K) CVD_IGEMM_DIRECT_TILES(CVD_SINGLE_WAVE)};
    return kernels[index];
}

template <class T>
igemm_kernel igemm_quant_kernel_at(int index)
{
    const igemm_kernel kernels[] = {CVD_IGEMM_QUANT_TILES(CVD_PERSISTENT)};
    return kernels[index - CVD_IGEMM_FIRST_QUANT_KERNEL];
}

igemm_kernel igemm_kernel_quantising(int index);
igemm_kernel igemm_kernel_fp16(int index);
igemm_kernel igemm_kernel_bf16(int index);
igemm_kernel igemm_kernel_tf32(int index);
igemm_kernel igemm_kernel_u8(int index);
igemm_kernel igemm_kernel_i8(int index);
igemm_kernel igemm_kernel_f8(int index);

} // namespace hopper
