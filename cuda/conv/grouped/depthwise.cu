/* Depthwise convolutions on the fp32 pipes. */
#include "conv/grouped/patch.cuh"

extern "C" {
#include "conv/grouped/depthwise_tiling.h"
}

namespace
{

using depthwise_args = patch::arguments<cvd_depthwise_tiling>;
using depthwise_call = cvd_kernel_call<depthwise_args>;
using depthwise_kernel = void (*)(depthwise_args);

template <class T>
constexpr int PIECE = CVD_PIECE_BYTES / sizeof(T);

/* The filters of N channels, and the rows of outputs that are being summed with them. */
template <class T, int SIZE, int STRIDE, int N>
struct rolling_window {
    static constexpr int STRIP = CVD_ROLLING_STRIP, WIDTH = (STRIP - 1) * STRIDE + SIZE;
    static constexpr int STAGES = (SIZE + STRIDE - 1) / STRIDE;

    float weights[N][SIZE][CVD_TAP_RUN], bias[N];
    float sums[STAGES][STRIP][N] = {}; /* stage i has had (i + 1) * STRIDE rows of the filter */

    CVD_DEVICE rolling_window(const depthwise_args &a, int channel)
    {
        const int64_t first =
            int64_t(channel / PIECE<T>) * SIZE * PIECE<T> + unsigned(channel) % PIECE<T>;
        cvd_load<float>(bias, a.d_bias, channel);
#pragma unroll
        for (int i = 0; i < N; i++)
#pragma unroll
            for (int r = 0; r < SIZE; r++)
                cvd_load<T>(weights[i][r], a.d_weights, (first + r * PIECE<T> + i) * CVD_TAP_RUN);
    }

    /* Moves a row of outputs into this stage from the one before. The first multiply-add does the
     * moving, so the window rolls for free. */
    CVD_DEVICE void advance(int stage, const float (&x)[STRIDE][WIDTH][N])
    {
#pragma unroll
        for (int tap = 0; tap < STRIDE * SIZE; tap++) {
            const int row = tap / SIZE, r = stage * STRIDE + row, s = tap % SIZE;
#pragma unroll
            for (int j = 0; j < STRIP; j++)
#pragma unroll
                for (int i = 0; i < N; i++) {
                    const float sum = tap > 0     ? sums[stage][j][i]
                                      : stage > 0 ? sums[stage - 1][j][i]
                                                  : bias[i];
                    if (r < SIZE)
                        sums[stage][j][i] = fmaf(x[row][j * STRIDE + s][i], weights[i][r][s], sum);
                }
        }
    }
};

/* Starts copying one row of the patch, if it has that row, into a ring of CVD_STREAM_ROWS. */
template <class T>
CVD_DEVICE void stream_row(char *memory, const depthwise_args &a, const patch::tile &at, int row)
{
    constexpr unsigned PIECES = CVD_ROLLING_SLAB / PIECE<T>;
    const cvd_patch_tiling &tiling = a.tiling.patch;
    const cvd_conv &conv = tiling.conv;
    const int h = at.p - conv.pad_top + row * conv.dilation_h;
    const int c = at.slab * CVD_ROLLING_SLAB + threadIdx.x % PIECES * PIECE<T>;
    const unsigned width = unsigned(h) < unsigned(conv.h) && c < conv.c ? conv.w : 0;
    const unsigned count = row < tiling.rows.patch ? tiling.columns.patch * PIECES : 0;
    const char *d_channels =
        patch::image_at<T>(a.d_x, at.image, conv.h * conv.w, conv.x_pitch) + c * sizeof(T);
    char *slot = memory + unsigned(row) % CVD_STREAM_ROWS * tiling.row_bytes;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
        const unsigned w = at.q - conv.pad_left + i / PIECES * conv.dilation_w;
        const unsigned offset = (unsigned(h) * conv.w + w) * unsigned(conv.x_pitch * sizeof(T));
        cvd_cp_async_16(slot + i * CVD_PIECE_BYTES, d_channels + offset,
                        w < width ? CVD_PIECE_BYTES : 0);
    }
    cvd_cp_async_commit();
}

/* A square depthwise filter that stays in registers, with its epilogue.
 * Reads    d_x [N][H][W][pitch], d_weights as cvd_pack_tap_runs, d_residual like d_y or null.
 * Writes   d_y [N][P][Q][pitch], which may be d_residual.
 * Threads  N channels of one strip each, channel fastest. They move down a band of the tile, and
 *          read each of its inputs once. */
template <class T, int SIZE, int STRIDE, int N>
__global__ void __maxnreg__(CVD_ROLLING_REGISTERS(SIZE, STRIDE, N))
    cvd_depthwise_rolling(const depthwise_args a)
{
    using window_type = rolling_window<T, SIZE, STRIDE, N>;
    constexpr int STRIP = window_type::STRIP, STAGES = window_type::STAGES;
    constexpr int SLAB = CVD_ROLLING_SLAB, LANES = SLAB / N;
    extern __shared__ __align__(16) char memory[];
    cvd_launch_dependents();
    const cvd_patch_tiling &tiling = a.tiling.patch;
    const patch::tile at = patch::locate(a);
    const int worker = threadIdx.x / LANES, in_slab = threadIdx.x % LANES * N;
    const int band = cvd_divide(worker, a.tiling.strips), rows = a.tiling.band_rows;
    const int first_row = band * rows, column = (worker - band * a.tiling.strips.value) * STRIP;
    const int channel = at.slab * SLAB + in_slab;
    const int wanted_rows = channel < tiling.conv.k ? at.rows - first_row : 0;
    const patch::output<T, N> output(a, at, channel);
    unsigned pixel = patch::output_pixel(tiling.conv, at, first_row, column);
    window_type window(a, channel);
    const bool streams = STRIDE == 1 && a.tiling.kernel == CVD_DEPTHWISE_STREAMING;
    if (streams) {
        cvd_await_inputs();
#pragma unroll 1
        for (int row = 0; row < CVD_STREAM_ROWS - 1; row++)
            stream_row<T>(memory, a, at, row);
    } else {
        patch::load<T>(memory, a, at, at.slab * SLAB);
    }

    const char *top = memory + first_row * STRIDE * tiling.row_bytes +
                      (column * STRIDE * SLAB + in_slab) * sizeof(T);
    const int steps = rows + STAGES - 1;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if (streams) {
            cvd_cp_async_wait<CVD_STREAM_ROWS - 2>();
            __syncthreads(); /* this row has arrived, and the last row's slot is free */
            stream_row<T>(memory, a, at, step + CVD_STREAM_ROWS - 1);
        }
        const char *line =
            top + (streams ? step % CVD_STREAM_ROWS : step * STRIDE) * tiling.row_bytes;
        float x[STRIDE][window_type::WIDTH][N];
        /* An odd filter has no use for the last step's second row, which is beyond the patch. */
        const int row_bytes = step + 1 < steps ? tiling.row_bytes : 0;
#pragma unroll
        for (int row = 0; row < STRIDE; row++)
#pragma unroll
            for (int j = 0; j < window_type::WIDTH; j++)
                cvd_load<T>(x[row][j], line + row * row_bytes, j * SLAB);
        if (step >= STAGES - 1) {
            window.advance(STAGES - 1, x);
            if (step - (STAGES - 1) < wanted_rows)
                output.finish_strip(window.sums[STAGES - 1], pixel, tiling.conv.dilation_w,
                                    at.columns - column);
            pixel += tiling.conv.dilation_h * tiling.conv.q;
        }
#pragma unroll
        for (int stage = STAGES - 2; stage >= 0; stage--)
            if (unsigned(step - stage) < unsigned(rows))
                window.advance(stage, x);
    }
}

/* The same for a filter of any size, which stays in shared memory.
 * Threads  one channel of one strip each: channel fastest, then row, so no two share a bank. */
template <class T, int STRIDE>
__global__ void __launch_bounds__(CVD_PATCH_MAX_THREADS)
    cvd_depthwise_general(const depthwise_args a)
{
    constexpr int STRIP = CVD_GENERAL_STRIP, WIDTH = (STRIP - 1) * STRIDE + CVD_TAP_RUN;
    extern __shared__ __align__(16) char memory[];
    cvd_launch_dependents();
    const cvd_patch_tiling &tiling = a.tiling.patch;
    const cvd_conv &conv = tiling.conv;
    const patch::tile at = patch::locate(a);
    const int worker = threadIdx.x / PIECE<T>, in_slab = threadIdx.x % PIECE<T>;
    const int row = worker % tiling.rows.tile, column = worker / tiling.rows.tile * STRIP;
    const int channel = at.slab * PIECE<T> + in_slab, runs = (conv.s - 1) / CVD_TAP_RUN + 1;
    float sums[STRIP][1];
#pragma unroll
    for (int j = 0; j < STRIP; j++)
        sums[j][0] = a.d_bias[channel];
    patch::copy_weights(memory, a, at);
    patch::load<T>(memory, a, at, at.slab * PIECE<T>);
    if (row >= at.rows || column >= at.columns || channel >= conv.k)
        return;

    const int top = (at.p + row * conv.dilation_h) * conv.stride_h - conv.pad_top;
    for (int r = 0; r < conv.r; r++) {
        if (unsigned(top + r * conv.dilation_h) >= unsigned(conv.h))
            continue;
        const T *line = reinterpret_cast<const T *>(memory + tiling.weight_bytes +
                                                    (row * conv.stride_h + r) * tiling.row_bytes) +
                        column * STRIDE * PIECE<T> + in_slab;
#pragma unroll 1
        for (int run = 0; run < runs; run++, line += CVD_TAP_RUN * PIECE<T>) {
            float weights[CVD_TAP_RUN], x[WIDTH];
            cvd_load<T>(weights, memory, ((r * runs + run) * PIECE<T> + in_slab) * CVD_TAP_RUN);
#pragma unroll
            for (int j = 0; j < WIDTH; j++)
                x[j] = float(line[j * PIECE<T>]);
#pragma unroll
            for (int s = 0; s < CVD_TAP_RUN; s++)
#pragma unroll
                for (int j = 0; j < STRIP; j++)
                    sums[j][0] = fmaf(x[j * STRIDE + s], weights[s], sums[j][0]);
        }
    }
    patch::output<T, 1>(a, at, channel)
        .finish_strip(sums, patch::output_pixel(conv, at, row, column), conv.dilation_w,
                      at.columns - column);
}

template <class T, int STRIDE>
depthwise_kernel kernel_for_stride(const cvd_depthwise_tiling &tiling)
{
    const int size = tiling.patch.conv.r;
    if (tiling.kernel == CVD_DEPTHWISE_GENERAL)
        return cvd_depthwise_general<T, STRIDE>;
    if constexpr (sizeof(T) == 2 && STRIDE == 1)
        if (tiling.channels == 2)
            return size == 3 ? cvd_depthwise_rolling<T, 3, 1, 2>
                             : cvd_depthwise_rolling<T, 5, 1, 2>;
    return size == 3   ? cvd_depthwise_rolling<T, 3, STRIDE, 1>
           : size == 5 ? cvd_depthwise_rolling<T, 5, STRIDE, 1>
                       : cvd_depthwise_rolling<T, 7, STRIDE, 1>;
}

template <class T>
depthwise_kernel kernel_for(const cvd_depthwise_tiling &tiling)
{
    return tiling.patch.conv.stride_w == 1 ? kernel_for_stride<T, 1>(tiling)
                                           : kernel_for_stride<T, 2>(tiling);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<depthwise_call *>(state);
    const cvd_filter filter = cvd_node_filter(step, &step->nodes[0]);
    const cvd_dtype type = cvd_precision_storage(step->precision);
    call->args.tiling = cvd_depthwise_make_tiling(step, config);
    return patch::bind(call, CVD_KERNEL_FOR(kernel_for, type)(call->args.tiling), step, config,
                       cvd_pack_tap_runs(&filter), binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_depthwise = {
    .name = "depthwise",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = cvd_refusal_on_gpu<cvd_depthwise_refusal>,
    .configs = cvd_configs_on_gpu<cvd_depthwise_configs>,
    .state_bytes = sizeof(depthwise_call),
    .bind = bind,
    .run = depthwise_call::run,
};
