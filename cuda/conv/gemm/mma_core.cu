/* mma_igemm's main loop: mma.sync, for compute capability 8.0 and later. */
#include "common/mma.cuh"
#include "conv/gemm/tile.cuh"

namespace
{

#if __CUDA_ARCH__ >= 800

template <class T>
CVD_DEVICE void load_fragment(unsigned (&x)[4], const uint8_t *piece)
{
    cvd_ldmatrix_x4(x, cvd_shared_address(piece));
    cvd_round_fragment<T>(x);
}

template <class T, int WARP_ROWS, int WARP_COLUMNS>
struct mma_core {
    static constexpr int ROWS = WARP_ROWS, COLUMNS = WARP_COLUMNS;
    static constexpr int OPERAND_BYTES = sizeof(T), STAGES = CVD_GEMM_MMA_STAGES, SLAB_PADDING = 8;
    static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 8;

    float sums[DOWN][ACROSS][4];

    CVD_DEVICE void multiply(const uint8_t *rows, const uint8_t *panels)
    {
        const int lane = threadIdx.x % 32;
        uint4 weights[ACROSS];
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            weights[j] = reinterpret_cast<const uint4 *>(panels)[32 * j + lane];
        const uint8_t *piece = rows + lane % 16 * CVD_GEMM_ROW_BYTES + lane / 16 * 16;
#pragma unroll
        for (int slice = 0; slice < 2; slice++)
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
                unsigned x[4];
                load_fragment<T>(x, piece + 16 * i * CVD_GEMM_ROW_BYTES + 32 * slice);
#pragma unroll
                for (int j = 0; j < ACROSS; j++)
                    cvd_mma<T>(sums[i][j], x, slice ? weights[j].z : weights[j].x,
                               slice ? weights[j].w : weights[j].y);
            }
    }

    CVD_DEVICE void spill(int slab, float *to, int pitch) const
    {
        to += threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
#pragma unroll
        for (int j = 0; j < ACROSS; j++) {
            const float(&four)[4] = sums[slab][j];
            *reinterpret_cast<float2 *>(to + 8 * j) = {four[0], four[1]};
            *reinterpret_cast<float2 *>(to + 8 * pitch + 8 * j) = {four[2], four[3]};
        }
    }
};

#endif

/* The implicit GEMM on tensor cores. conv/gemm/tile.cuh has the contract. */
template <class T, int WARP_ROWS, int WARP_COLUMNS, int WARPS_ACROSS, int BLOCKS, bool DEEP>
__global__ void __launch_bounds__(CVD_GEMM_THREADS, BLOCKS)
    cvd_mma_igemm([[maybe_unused]] const __grid_constant__ cvd_gemm_args a)
{
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(16) uint8_t shared[];
    cvd_gemm_tile<mma_core<T, WARP_ROWS, WARP_COLUMNS>, WARPS_ACROSS, DEEP>(a, shared).run();
#endif
}

template <class T>
cvd_gemm_kernel kernel_at(int tile, bool deep)
{
#define KERNEL(...) {cvd_mma_igemm<T, __VA_ARGS__, false>, cvd_mma_igemm<T, __VA_ARGS__, true>},
    static const cvd_gemm_kernel kernels[][2] = {CVD_GEMM_TILES(KERNEL)};
    return kernels[tile][deep];
}

} // namespace

cvd_gemm_kernel cvd_mma_kernel(int tile, cvd_precision precision, bool deep)
{
    return CVD_KERNEL_FOR(kernel_at, cvd_precision_storage(precision))(tile, deep);
}
