#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_i8(int index)
{
    return igemm_quant_kernel_at<int8_t>(index);
}
