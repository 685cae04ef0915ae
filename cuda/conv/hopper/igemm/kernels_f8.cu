#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_f8(int index)
{
    return igemm_quant_kernel_at<e4m3>(index);
}
