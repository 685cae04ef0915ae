/* Resizing or padding of both axes of an image in one pass, with an addition or an arg max. */
#include "ops/loops.cuh"

extern "C" {
#include "backend/portable/portable.h"
#include "ops/resize/tiling.h"
}

namespace
{

struct resize_args {
    cvd_resize_tiling tiling;
    const void *d_x, *d_addend;
    void *d_y;
    const float *d_tables[2]; /* as graph/ops/resample.c says */
    int fills[2];             /* where each table has its fill value */
    cvd_dtype output_type;
    cvd_activation activation;
};
using resize_call = cvd_kernel_call<resize_args>;

/* One pack of an output pixel. Every load is made whatever its tap says, so that all can be in
 * flight at once. TAPS is 0 unless it is the number of taps along both axes. */
template <class T, int TAPS, int N>
CVD_DEVICE void interpolate(float (&sum)[N], const resize_args &a, const int (&rows)[2], int origin)
{
    const cvd_resize_axis *axes = a.tiling.axes;
    const int counts[] = {TAPS ? TAPS : axes[0].taps, TAPS ? TAPS : axes[1].taps};
    const float2 *first = reinterpret_cast<const float2 *>(a.d_tables[0]) + rows[0] * counts[0];
    const float2 *second = reinterpret_cast<const float2 *>(a.d_tables[1]) + rows[1] * counts[1];
#pragma unroll
    for (float &value : sum)
        value = 0;
#pragma unroll
    for (int j = 0; j < counts[1]; j++) {
#pragma unroll
        for (int i = 0; i < counts[0]; i++) {
            const float2 outer = second[j], inner = first[i];
            float x[N], weight = outer.y * inner.y;
            cvd_load<T>(x, a.d_x,
                        origin + max(int(outer.x), 0) * axes[1].stride +
                            max(int(inner.x), 0) * axes[0].stride);
            if (outer.x < 0 || inner.x < 0) {
                const float fill =
                    outer.x < 0 ? a.d_tables[1][a.fills[1]] : a.d_tables[0][a.fills[0]];
                weight = outer.x >= 0 ? weight : i == 0 ? outer.y : 0;
#pragma unroll
                for (float &value : x)
                    value = fill;
            }
            if (weight != 0) {
#pragma unroll
                for (int c = 0; c < N; c++)
                    sum[c] += weight * x[c];
            }
        }
    }
}

/* Threads  one per 16 bytes of an output pixel, of which the last may be ragged; or, for an arg
 *          max, one per pixel. */
template <class T, int TAPS>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS)
    cvd_resize(const __grid_constant__ resize_args a)
{
    constexpr int N = 16 / sizeof(T);
    const cvd_resize_tiling &t = a.tiling;
    const unsigned item = blockIdx.x * CVD_BLOCK_THREADS + threadIdx.x;
    cvd_await_inputs();
    if (item >= unsigned(t.items))
        return;
    int pixel = int(item);
    const int channel = cvd_divide_off(&pixel, t.packs) * N;
    int n = pixel;
    const int w = cvd_divide_off(&n, t.width), h = cvd_divide_off(&n, t.height);
    const int rows[] = {t.axes[0].is_height ? h : w, t.axes[1].is_height ? h : w};
    float values[N];
    if (t.finds_largest) {
        cvd_partial best = cvd_fold_nothing(CVD_FOLD_ARGMAX);
#pragma unroll 1
        for (int first = 0; first < t.channels; first += N) {
            interpolate<T, TAPS>(values, a, rows, n * t.x_image + first);
#pragma unroll
            for (int c = 0; c < N; c++)
                if (first + c < t.channels)
                    best = cvd_fold_take(CVD_FOLD_ARGMAX, best, values[c], first + c);
        }
        cvd_write_integer(a.d_y, a.output_type, pixel * t.y_pitch, best.index, a.activation);
        return;
    }
    interpolate<T, TAPS>(values, a, rows, n * t.x_image + channel);
    if (a.d_addend) {
        float others[N];
        cvd_load<T>(others, a.d_addend, pixel * t.addend_pitch + channel);
#pragma unroll
        for (int c = 0; c < N; c++)
            values[c] += others[c];
    }
    cvd_store_ragged<T>(a.d_y, pixel * t.y_pitch + channel, values, t.channels - channel,
                        a.activation);
}

template <class T>
auto kernel_for(int taps)
{
    return taps == 1 ? cvd_resize<T, 1> : taps == 2 ? cvd_resize<T, 2> : cvd_resize<T, 0>;
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double cache_bytes_per_s = 64 * CVD_GPU_CLOCK_HZ * cvd_cuda_gpu(device)->multiprocessors;
    const cvd_resize_tiling t = cvd_resize_make_tiling(step);
    const size_t count = cvd_plain_config(step, device, out);
    out->estimate_s += double(cvd_view_elements(cvd_node_output(step, &step->nodes[1]))) *
                       double(cvd_dtype_bytes(cvd_precision_storage(step->precision))) *
                       (t.axes[0].taps * t.axes[1].taps - 1) / cache_bytes_per_s / 2;
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_node *last = &step->nodes[step->node_count - 1];
    const cvd_resize_tiling t = cvd_resize_make_tiling(step);
    resize_args args = {.tiling = t,
                        .d_x = binding->d_values[step->nodes[0].inputs[0]],
                        .d_addend = t.addend < 0 ? nullptr : binding->d_values[t.addend],
                        .d_y = binding->d_values[last->output],
                        .output_type = cvd_node_output(step, last)->type,
                        .activation = last->operation.activation};
    for (int i = 0; i < 2; i++) {
        const size_t count = cvd_node_weight_count(step, &step->nodes[i]);
        args.fills[i] = int(count) - 1;
        CVD_TRY(cvd_weight_pool_floats(binding->weights, step->nodes[i].weights, count, count,
                                       &args.d_tables[i], err));
    }
    const int taps = t.axes[0].taps == t.axes[1].taps ? t.axes[0].taps : 0;
    *static_cast<resize_call *>(state) = {
        args, CVD_KERNEL_FOR(kernel_for, cvd_precision_storage(step->precision))(taps),
        unsigned(cvd_ceil_div(t.items, CVD_BLOCK_THREADS))};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_resize = {
    .name = "resize",
    .revision = 1,
    .ops = 1U << CVD_OP_RESAMPLE,
    .takes = CVD_TAKES_UNQUANTISED,
    .refusal = cvd_refusal_on_gpu<cvd_resize_refusal>,
    .configs = configs,
    .state_bytes = sizeof(resize_call),
    .bind = bind,
    .run = resize_call::run,
};
