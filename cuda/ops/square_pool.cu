/* Pools with the usual square windows, unrolled so that all loads are in flight at once. */
#include "common/divisor.h"
#include "common/word.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

#include <cstdio>

namespace
{

enum { THREADS = 128, MOST_PACKS = 1 << 30 };
/* At a higher occupancy, the compiler saves registers by having fewer loads in flight. */
enum { RESIDENT_BLOCKS = 4 };

struct pool_args {
    const uint4 *d_x;
    uint4 *d_y;
    cvd_divisor packs, columns, strips;
    int items, h, w, p, pad_top, pad_left, x_pitch, y_pitch; /* pitches count packs */
    bool relu, count_padding;
};
using pool_call = cvd_kernel_call<pool_args>;

/* Reads    d_x [N][H][W][pitch]. A tap in the padding reads the nearest pixel instead, which lies
 *          in the same window.
 * Writes   d_y [N][P][Q][pitch].
 * Threads  one per 16 bytes of channels and strip of ROWS outputs, one above the other, which
 *          share the maxima of the input's rows.
 * Needs    dilation 1, and offsets in packs that fit an int. */
template <class T, int SIZE, int STRIDE, int ROWS>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) cvd_max_pool(const pool_args a)
{
    constexpr int INPUT_ROWS = (ROWS - 1) * STRIDE + SIZE;
    cvd_launch_dependents();
    int n = blockIdx.x * THREADS + threadIdx.x;
    const bool inside = n < a.items;
    const int pack = cvd_divide_off(&n, a.packs), q = cvd_divide_off(&n, a.columns);
    const int p = cvd_divide_off(&n, a.strips) * ROWS;
    int columns[SIZE];
#pragma unroll
    for (int s = 0; s < SIZE; s++)
        columns[s] = min(max(q * STRIDE - a.pad_left + s, 0), a.w - 1) * a.x_pitch + pack;
    cvd_grid_dependency_wait();
    if (!inside)
        return;

    uint4 of_rows[INPUT_ROWS];
#pragma unroll
    for (int r = 0; r < INPUT_ROWS; r++) {
        const int h = min(max(p * STRIDE - a.pad_top + r, 0), a.h - 1);
        const int row = (n * a.h + h) * a.w * a.x_pitch;
        of_rows[r] = a.d_x[row + columns[0]];
#pragma unroll
        for (int s = 1; s < SIZE; s++)
            of_rows[r] = cvd_word<T>::max(of_rows[r], a.d_x[row + columns[s]]);
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        uint4 result = of_rows[i * STRIDE];
#pragma unroll
        for (int r = 1; r < SIZE; r++)
            result = cvd_word<T>::max(result, of_rows[i * STRIDE + r]);
        if (a.relu)
            result = cvd_word<T>::max(result, uint4{});
        if (i == 0 || p + i < a.p)
            a.d_y[((n * a.p + p + i) * a.columns.value + q) * a.y_pitch + pack] = result;
    }
}

/* The same for an average, in which a tap in the padding counts as 0. */
template <class T, int SIZE, int STRIDE, int ROWS>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) cvd_avg_pool(const pool_args a)
{
    constexpr int INPUT_ROWS = (ROWS - 1) * STRIDE + SIZE, N = 16 / sizeof(T);
    int n = blockIdx.x * THREADS + threadIdx.x;
    const bool inside = n < a.items;
    const int pack = cvd_divide_off(&n, a.packs), q = cvd_divide_off(&n, a.columns);
    const int p = cvd_divide_off(&n, a.strips) * ROWS;
    const int top = p * STRIDE - a.pad_top, left = q * STRIDE - a.pad_left;
    cvd_await_inputs();
    if (!inside)
        return;

    float of_rows[INPUT_ROWS][N] = {};
#pragma unroll
    for (int r = 0; r < INPUT_ROWS; r++) {
#pragma unroll
        for (int s = 0; s < SIZE; s++) {
            cvd_pack<T, N> x = {};
            if (unsigned(top + r) < unsigned(a.h) && unsigned(left + s) < unsigned(a.w))
                x = cvd_load_pack<T, N>(
                    a.d_x + ((n * a.h + top + r) * a.w + left + s) * a.x_pitch + pack, 0);
#pragma unroll
            for (int c = 0; c < N; c++)
                of_rows[r][c] += float(x.values[c]);
        }
    }
    const int width = min(left + SIZE, a.w) - max(left, 0);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const int height = min(top + i * STRIDE + SIZE, a.h) - max(top + i * STRIDE, 0);
        const float gain = 1 / float(a.count_padding ? SIZE * SIZE : height * width);
        float result[N] = {};
#pragma unroll
        for (int c = 0; c < N; c++) {
#pragma unroll
            for (int r = 0; r < SIZE; r++)
                result[c] += of_rows[i * STRIDE + r][c];
            result[c] *= gain;
        }
        if (p + i < a.p)
            cvd_store<T>(a.d_y + ((n * a.p + p + i) * a.columns.value + q) * a.y_pitch + pack, 0,
                         result, a.relu ? CVD_ACTIVATION_RELU : CVD_ACTIVATION_NONE);
    }
}

struct variant {
    cvd_op op;
    int size, stride, rows;
    void (*f16)(pool_args), (*bf16)(pool_args), (*f32)(pool_args);

    bool suits(const cvd_step *step) const
    {
        const cvd_conv pool = cvd_node_conv(step, &step->nodes[0]);
        return step->nodes[0].operation.op == op && pool.r == size && pool.s == size &&
               pool.stride_h == stride && pool.stride_w == stride && pool.dilation_h == 1 &&
               pool.dilation_w == 1;
    }
};

template <int SIZE, int STRIDE, int ROWS>
constexpr variant largest = {CVD_OP_MAX_POOL,
                             SIZE,
                             STRIDE,
                             ROWS,
                             cvd_max_pool<half, SIZE, STRIDE, ROWS>,
                             cvd_max_pool<bfloat, SIZE, STRIDE, ROWS>,
                             cvd_max_pool<float, SIZE, STRIDE, ROWS>};

template <int SIZE, int STRIDE, int ROWS>
constexpr variant average = {CVD_OP_AVG_POOL,
                             SIZE,
                             STRIDE,
                             ROWS,
                             cvd_avg_pool<half, SIZE, STRIDE, ROWS>,
                             cvd_avg_pool<bfloat, SIZE, STRIDE, ROWS>,
                             cvd_avg_pool<float, SIZE, STRIDE, ROWS>};

const variant variants[] = {largest<2, 2, 1>, largest<3, 2, 1>, largest<3, 2, 2>, largest<3, 1, 2>,
                            largest<5, 1, 1>, largest<5, 1, 2>, largest<5, 1, 4>, average<2, 2, 1>,
                            average<3, 2, 1>, average<3, 1, 2>, average<3, 1, 4>};

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    if (step->node_count > 1)
        return cvd_refuse_fused(step, device);
    if (cvd_pack_width(step) == 1)
        return "needs channels and pitches that are multiples of 16 bytes";
    for (int v = 0; v < step->value_count; v++)
        if (cvd_view_bytes(&step->values[v].view) / sizeof(uint4) > MOST_PACKS)
            return "takes tensors of up to 16 GiB";
    for (const variant &v : variants)
        if (v.suits(step))
            return nullptr;
    return "takes the windows 2x2/2, 3x3/2 and 3x3/1, and for a maximum 5x5/1";
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double cache_bytes_per_s = 128 * CVD_GPU_CLOCK_HZ * cvd_cuda_gpu(device)->multiprocessors;
    const cvd_view *y = cvd_node_output(step, &step->nodes[0]);
    const double y_bytes = double(cvd_view_elements(y)) * double(cvd_dtype_bytes(y->type));
    const double load_s = 0.01e-6;
    size_t count = 0;
    for (const variant &v : variants) {
        if (!v.suits(step))
            continue;
        const double loads = ((v.rows - 1) * v.stride + v.size) * v.size;
        out[count] = {.numbers = {int(&v - variants)},
                      .estimate_s = cvd_gpu_streaming_s(cvd_step_bytes(step)) + loads * load_s +
                                    y_bytes * loads / v.rows / cache_bytes_per_s};
        snprintf(out[count++].text, sizeof out->text, "rows=%d", v.rows);
    }
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_conv pool = cvd_node_conv(step, node);
    const variant &v = variants[config->numbers[0]];
    const int width = cvd_pack_width(step), strips = int(cvd_ceil_div(pool.p, v.rows));
    const pool_args args = {.d_x = static_cast<uint4 *>(binding->d_values[node->inputs[0]]),
                            .d_y = static_cast<uint4 *>(binding->d_values[node->output]),
                            .packs = cvd_divisor_make(pool.c / width),
                            .columns = cvd_divisor_make(pool.q),
                            .strips = cvd_divisor_make(strips),
                            .items = pool.n * strips * pool.q * (pool.c / width),
                            .h = pool.h,
                            .w = pool.w,
                            .p = pool.p,
                            .pad_top = pool.pad_top,
                            .pad_left = pool.pad_left,
                            .x_pitch = pool.x_pitch / width,
                            .y_pitch = pool.y_pitch / width,
                            .relu = pool.activation == CVD_ACTIVATION_RELU,
                            .count_padding = node->operation.pool.count_padding};
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const auto kernel = type == CVD_F16 ? v.f16 : type == CVD_BF16 ? v.bf16 : v.f32;
    *static_cast<pool_call *>(state) = {args, kernel, unsigned(cvd_ceil_div(args.items, THREADS)),
                                        THREADS};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_max_pool = {
    .name = "max_pool",
    .revision = 1,
    .ops = 1U << CVD_OP_MAX_POOL,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(pool_call),
    .bind = bind,
    .run = pool_call::run,
};

const cvd_algorithm cvd_cuda_avg_pool = {
    .name = "avg_pool",
    .revision = 1,
    .ops = 1U << CVD_OP_AVG_POOL,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(pool_call),
    .bind = bind,
    .run = pool_call::run,
};
