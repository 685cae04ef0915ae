#include "conv/hopper/chain/chain.cuh"

template hopper::chain_kernel hopper::chain_kernel_at<half>(int);
