#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_fp16(int index)
{
    return igemm_kernel_at<half>(index);
}
