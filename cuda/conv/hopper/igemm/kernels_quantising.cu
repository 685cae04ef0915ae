#include "conv/hopper/igemm/kernels.cuh"

template hopper::igemm_kernel hopper::igemm_kernel_at<half, true>(int);
