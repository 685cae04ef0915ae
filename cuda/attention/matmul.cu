/* mma_matmul: products of strided matrices with mma.sync, for compute capability 8.0 and later. */
#include "attention/tile.cuh"
#include "runtime/algorithms.h"
#include "runtime/shared_memory.h"

namespace
{

#if __CUDA_ARCH__ >= 800

/* One stage of a factor, with SIDE lines. It keeps the order that the factor has in memory. */
template <class T, int SIDE, bool TRANSPOSED>
struct factor {
    static constexpr int TERMS = CVD_MATMUL_STEP_BYTES / sizeof(T);
    /* A transposed tile of floats is read in words, four rows of eight at a time. */
    using tile =
        std::conditional_t<TRANSPOSED, cvd_shared_tile<T, TERMS, SIDE, (SIDE + 8) * sizeof(T)>,
                           cvd_shared_tile<T, SIDE, TERMS>>;
    static constexpr int BYTES = SIDE * (CVD_MATMUL_STEP_BYTES + CVD_ROW_PADDING_BYTES);
    static_assert(tile::BYTES <= BYTES);

    tile own;

    CVD_DEVICE void load(const cvd_tiled_matrices &x, int64_t start, int line, int step) const
    {
        own.load(x, start, TRANSPOSED ? step * TERMS : line, TRANSPOSED ? line : step * TERMS);
    }

    CVD_DEVICE void fragment(uint32_t (&words)[4], int line, int term) const
    {
        if constexpr (TRANSPOSED)
            own.transposed_fragment(words, term, line);
        else
            own.fragment(words, line, term);
    }
};

#endif

/* Reads    x and y, each through shared memory in steps along the inner axis.
 * Writes   a tile of SIDE x SIDE outputs, also through shared memory.
 * Threads  four warps, each with a quarter of the tile. */
template <class T, int SIDE, bool X_TRANSPOSED, bool Y_TRANSPOSED>
__global__ void __launch_bounds__(CVD_MATRIX_THREADS)
    cvd_mma_matmul([[maybe_unused]] const __grid_constant__ cvd_matmul_tiling a)
{
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(16) uint8_t shared[];
    using x_factor = factor<T, SIDE, X_TRANSPOSED>;
    using y_factor = factor<T, SIDE, Y_TRANSPOSED>;
    constexpr int TERMS = x_factor::TERMS, SLICE = 32 / sizeof(T), FRAGMENTS = SIDE / 32;
    const auto x_at = [&](int stage) { return x_factor{{shared + 2 * stage * x_factor::BYTES}}; };
    const auto y_at = [&](int stage) {
        return y_factor{{shared + (2 * stage + 1) * x_factor::BYTES}};
    };

    const cvd_block_place place(a.grid);
    const int64_t x_start = place.start(a.x.m), y_start = place.start(a.y.m);
    const int top = place.down * SIDE, left = place.across * SIDE, warp = cvd_warp_index();
    const int row = warp / 2 * (SIDE / 2), column = warp % 2 * (SIDE / 2);
    const bool has_outputs = top + row < a.out.m.rows && left + column < a.out.m.columns;
    float sums[FRAGMENTS][2 * FRAGMENTS][4] = {};
    cvd_await_inputs();
    cvd_pipeline((a.inner + TERMS - 1) / TERMS, a.grid.stages,
                 [&](int step, int stage) {
                     x_at(stage).load(a.x, x_start, top, step);
                     y_at(stage).load(a.y, y_start, left, step);
                 },
                 [&](int, int stage) {
                     if (!has_outputs)
                         return;
#pragma unroll
                     for (int term = 0; term < TERMS; term += SLICE) {
                         uint32_t x[FRAGMENTS][4], y[4];
#pragma unroll
                         for (int i = 0; i < FRAGMENTS; i++)
                             x_at(stage).fragment(x[i], row + 16 * i, term);
#pragma unroll
                         for (int j = 0; j < FRAGMENTS; j++) {
                             y_at(stage).fragment(y, column + 16 * j, term);
#pragma unroll
                             for (int i = 0; i < FRAGMENTS; i++) {
                                 cvd_mma<T>(sums[i][2 * j], x[i], y[0], y[2]);
                                 cvd_mma<T>(sums[i][2 * j + 1], x[i], y[1], y[3]);
                             }
                         }
                     }
                 });

    __syncthreads();
    const cvd_shared_tile<T, SIDE, SIDE> out = {shared};
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++)
#pragma unroll
        for (int j = 0; j < 2 * FRAGMENTS; j++)
            out.put(sums[i][j], row + 16 * i, column + 8 * j, a.activation);
    __syncthreads();
    out.store(a.out, place.start(a.out.m), top, left);
#endif
}

using call = cvd_kernel_call<cvd_matmul_tiling>;
using kernel = void (*)(cvd_matmul_tiling);

template <class T, int SIDE>
kernel kernel_of_side(const cvd_matmul_tiling &t)
{
    static const kernel kernels[2][2] = {
        {cvd_mma_matmul<T, SIDE, false, false>, cvd_mma_matmul<T, SIDE, false, true>},
        {cvd_mma_matmul<T, SIDE, true, false>, cvd_mma_matmul<T, SIDE, true, true>}};
    return kernels[t.x_transposed][t.y_transposed];
}

template <class T>
kernel kernel_for(const cvd_matmul_tiling &t)
{
    return t.side == 64 ? kernel_of_side<T, 64>(t) : kernel_of_side<T, 128>(t);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    cvd_matmul product;
    CVD_TRY(cvd_matmul_locate(&product, step, binding, type, err));
    const cvd_matmul_tiling t = cvd_matmul_make_tiling(&product, config);
    const kernel chosen = CVD_KERNEL_FOR(kernel_for, type)(t);
    *static_cast<call *>(state) = {t, chosen, unsigned(t.grid.blocks), CVD_MATRIX_THREADS,
                                   unsigned(t.grid.shared_bytes)};
    return cvd_allow_shared_memory(chosen, CVD_MATRIX_SHARED_BYTES, binding->stream->device, err);
}

} // namespace

const cvd_algorithm cvd_cuda_mma_matmul = {
    .name = "mma_matmul",
    .revision = 1,
    .ops = 1U << CVD_OP_MATMUL,
    .refusal = cvd_refusal_on_gpu<cvd_matmul_refusal>,
    .configs = cvd_configs_on_gpu<cvd_matmul_configs>,
    .state_bytes = sizeof(call),
    .bind = bind,
    .run = call::run,
};
