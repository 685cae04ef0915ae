#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_u8(int index)
{
    return igemm_quant_kernel_at<uint8_t>(index);
}
