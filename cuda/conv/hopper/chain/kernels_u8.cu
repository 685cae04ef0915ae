#include "conv/hopper/chain/chain.cuh"

hopper::chain_kernel hopper::chain_kernel_u8(int index)
{
    return chain_kernel_at<uint8_t>(index);
}
