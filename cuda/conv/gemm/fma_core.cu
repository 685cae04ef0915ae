/* fma_igemm's main loop: fp32 outer products in registers. */
#include "conv/gemm/tile.cuh"

namespace
{

/* The lanes form a grid of 8 rows and 4 columns. A lane holds every eighth row of the tile, and
 * four of every 16 columns. Lanes 2 apart share rows and neighbours share columns: with these two
 * patterns, shared memory serves a warp's 16-byte reads in two wavefronts instead of four. */
template <int WARP_ROWS, int WARP_COLUMNS>
struct fma_core {
    static constexpr int ROWS = WARP_ROWS, COLUMNS = WARP_COLUMNS;
    static constexpr int OPERAND_BYTES = 4, STAGES = CVD_GEMM_FMA_STAGES, SLAB_PADDING = 4;
    static constexpr int DOWN = ROWS / 8, ACROSS = COLUMNS / 16;

    float sums[DOWN][ACROSS][4];

    static CVD_DEVICE int lane_row()
    {
        return (threadIdx.x & 1) | (threadIdx.x >> 1 & 6);
    }

    static CVD_DEVICE int lane_column()
    {
        return (threadIdx.x << 1 & 4) | (threadIdx.x >> 1 & 8);
    }

    /* x points at four terms of the lane's first row, weights at the first of them. */
    CVD_DEVICE void add_four_terms(const float *x, const float *weights)
    {
        float inputs[DOWN][4];
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            cvd_load<float>(inputs[i], x, i * 8 * CVD_GEMM_ROW_BYTES / 4);
#pragma unroll
        for (int term = 0; term < 4; term++)
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                float factors[4];
                cvd_load<float>(factors, weights,
                                j / 2 * CVD_GEMM_PANEL_BYTES / 4 + term * CVD_GEMM_PANEL_FILTERS +
                                    j % 2 * 16);
#pragma unroll
                for (int i = 0; i < DOWN; i++)
#pragma unroll
                    for (int e = 0; e < 4; e++)
                        sums[i][j][e] = fmaf(inputs[i][term], factors[e], sums[i][j][e]);
            }
    }

    CVD_DEVICE void multiply(const uint8_t *rows, const uint8_t *panels)
    {
        const float *x = reinterpret_cast<const float *>(rows + lane_row() * CVD_GEMM_ROW_BYTES);
        const float *weights = reinterpret_cast<const float *>(panels) + lane_column();
#pragma unroll
        for (int term = 0; term < CVD_GEMM_STEP_BYTES / 4; term += 4)
            add_four_terms(x + term, weights + term * CVD_GEMM_PANEL_FILTERS);
    }

    CVD_DEVICE void spill(int slab, float *to, int pitch) const
    {
#pragma unroll
        for (int i = 0; i < 2; i++)
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                cvd_store<float>(to, (8 * i + lane_row()) * pitch + 16 * j + lane_column(),
                                 sums[2 * slab + i][j]);
    }
};

/* The implicit GEMM on the fp32 pipes. conv/gemm/tile.cuh has the contract. */
template <int WARP_ROWS, int WARP_COLUMNS, int WARPS_ACROSS, int BLOCKS, bool DEEP>
__global__ void __launch_bounds__(CVD_GEMM_THREADS, BLOCKS)
    cvd_fma_igemm(const __grid_constant__ cvd_gemm_args a)
{
    extern __shared__ __align__(16) uint8_t shared[];
    cvd_gemm_tile<fma_core<WARP_ROWS, WARP_COLUMNS>, WARPS_ACROSS, DEEP>(a, shared).run();
}

} // namespace

cvd_gemm_kernel cvd_fma_kernel(int tile, bool deep)
{
#define KERNEL(...) {cvd_fma_igemm<__VA_ARGS__, false>, cvd_fma_igemm<__VA_ARGS__, true>},
    static const cvd_gemm_kernel kernels[][2] = {CVD_GEMM_FMA_TILES(KERNEL)};
    return kernels[tile][deep];
}
