#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_quantising(int index)
{
#define CVD_QUANTISING(...) cvd_igemm_persistent<igemm_tile<half, __VA_ARGS__, true>>,
    const igemm_kernel kernels[] = {CVD_IGEMM_ENCODING_TILES(CVD_QUANTISING)};
    return kernels[index - CVD_IGEMM_FIRST_ENCODING_KERNEL];
}
