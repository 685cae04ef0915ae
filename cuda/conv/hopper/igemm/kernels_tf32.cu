#include "conv/hopper/igemm/kernels.cuh"

hopper::igemm_kernel hopper::igemm_kernel_tf32(int index)
{
    return igemm_kernel_at<float>(index);
}
