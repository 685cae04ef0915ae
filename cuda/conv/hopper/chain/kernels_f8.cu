#include "conv/hopper/chain/chain.cuh"

hopper::chain_kernel hopper::chain_kernel_f8(int index)
{
    return chain_kernel_at<e4m3>(index);
}
