#include "conv/hopper/chain/chain.cuh"

hopper::chain_kernel hopper::chain_kernel_fp16(int index)
{
    return chain_kernel_at<half>(index);
}
