#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_encoding(int index)
{
#define CVD_ENCODING(...) cvd_igemm_whole<igemm_tile<half, __VA_ARGS__, true>>,
    const igemm_kernel kernels[] = {CVD_IGEMM_ENCODING_TILES(CVD_ENCODING)};
    return kernels[index - CVD_IGEMM_FIRST_ENCODING_KERNEL];
}
