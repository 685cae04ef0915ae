#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_bf16(int index)
{
    return igemm_kernel_at<bfloat>(index);
}
