/* Instance and group normalisation in three launches: sums, moments, and the pass that applies them
 * with the scale and the activation. */
#include "ops/statistics/butterfly.cuh"
#include "runtime/algorithms.h"

extern "C" {
#include "backend/formulas.h"
#include "ops/statistics/group_norm_tiling.h"
}

namespace
{

enum { LOADS_IN_FLIGHT = 4 };

struct norm_args {
    cvd_group_norm_tiling tiling;
    const void *d_x;
    void *d_y;
    float2 *d_sums;               /* [image][slab][channel] */
    float2 *d_moments;            /* [image][channel]: the mean and the gain */
    const float *d_gain, *d_bias; /* both may be null */
    float epsilon;
    cvd_function function;
    cvd_activation activation;
};

struct norm_state {
    cvd_kernel_call<norm_args> sums, moments, apply;
};

/* A thread's share: its channels in every `rows`-th pixel from `first` up to `end`. */
struct share {
    int image, slab, channel, first, end, rows;
};

CVD_DEVICE share share_of(const cvd_group_norm_tiling &t, int block)
{
    const int lane = (block % t.channel_tiles << t.lane_shift) + threadIdx.x % (1 << t.lane_shift);
    const int slab = block / t.channel_tiles % t.slabs, channel = lane * t.width;
    return {block / t.channel_tiles / t.slabs,
            slab,
            channel,
            slab * t.slab_pixels + int(threadIdx.x >> t.lane_shift),
            channel < t.channels ? min((slab + 1) * t.slab_pixels, t.pixels) : 0,
            CVD_BLOCK_THREADS >> t.lane_shift};
}

/* Calls each(pixel, values) for the thread's pixels, with several loads in flight. */
template <class T, int N, class Each>
CVD_DEVICE void for_pixels(const norm_args &a, const share &s, Each each)
{
    const int64_t image = int64_t(s.image) * a.tiling.pixels;
#pragma unroll 1
    for (int first = s.first; first < s.end; first += LOADS_IN_FLIGHT * s.rows) {
        cvd_pack<T, N> packs[LOADS_IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < LOADS_IN_FLIGHT; k++)
            packs[k] = cvd_load_pack<T, N>(
                a.d_x, (image + min(first + k * s.rows, s.end - 1)) * a.tiling.x_pitch + s.channel);
#pragma unroll
        for (int k = 0; k < LOADS_IN_FLIGHT; k++)
            if (first + k * s.rows < s.end)
                each(image + first + k * s.rows, packs[k]);
    }
}

/* Writes   d_sums: each slab's mean, and its sum of squared deviations from that. They are taken
 *          relative to the slab's middle pixel, so that a large mean costs no digits. */
template <class T, int N>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS, 3)
    cvd_group_norm_sums(const __grid_constant__ norm_args a)
{
    const cvd_group_norm_tiling &t = a.tiling;
    const share s = share_of(t, blockIdx.x);
    const int start = s.slab * t.slab_pixels, count = min(t.slab_pixels, t.pixels - start);
    float centres[N] = {};
    float2 sums[N] = {};
    cvd_await_inputs();
    if (s.end > 0)
        cvd_load<T>(centres, a.d_x,
                    (int64_t(s.image) * t.pixels + start + count / 2) * t.x_pitch + s.channel);
    for_pixels<T, N>(a, s, [&](int64_t, const cvd_pack<T, N> &pack) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float x = float(pack.values[i]) - centres[i];
            sums[i].x += x;
            sums[i].y += x * x;
        }
    });
    cvd_butterfly(sums, 1 << t.lane_shift, CVD_BLOCK_THREADS,
                  [](float2 x, float2 y) { return make_float2(x.x + y.x, x.y + y.y); });
    if (s.end == 0 || threadIdx.x >> t.lane_shift != 0)
        return;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float shift = sums[i].x / float(count);
        a.d_sums[(int64_t(s.image) * t.slabs + s.slab) * t.channels + s.channel + i] =
            make_float2(centres[i] + shift, sums[i].y - shift * sums[i].x);
    }
}

/* Threads  a block for each group of each image, or a warp if that has few slabs and channels. */
__global__ void cvd_group_norm_moments(const __grid_constant__ norm_args a)
{
    const cvd_group_norm_tiling &t = a.tiling;
    const int groups = t.channels / t.group_channels, image = blockIdx.x / groups;
    const int first = blockIdx.x % groups * t.group_channels, parts = t.slabs * t.group_channels;
    const float2 *d_sums = a.d_sums + int64_t(image) * t.slabs * t.channels + first;
    double2 total[] = {{0, 0}};
    cvd_await_inputs();
    const double centre = d_sums->x;
    for (int part = threadIdx.x; part < parts; part += blockDim.x) {
        const int slab = part / t.group_channels;
        const float2 sums = d_sums[int64_t(slab) * t.channels + part % t.group_channels];
        const double count = min(t.slab_pixels, t.pixels - slab * t.slab_pixels);
        total[0].x += count * (sums.x - centre);
        total[0].y += count * (sums.x - centre) * (sums.x - centre) + sums.y;
    }
    cvd_butterfly(total, 1, blockDim.x,
                  [](double2 x, double2 y) { return make_double2(x.x + y.x, x.y + y.y); });
    const double count = double(t.pixels) * t.group_channels, shift = total[0].x / count;
    const double variance = total[0].y / count - shift * shift;
    const float gain = 1 / sqrtf((variance < 0 ? 0 : float(variance)) + a.epsilon);
    for (int c = first + threadIdx.x; c < first + t.group_channels; c += blockDim.x)
        a.d_moments[int64_t(image) * t.channels + c] =
            make_float2(float(centre + shift), a.d_gain ? gain * a.d_gain[c] : gain);
}

/* It starts with the slabs that were summed last, which the L2 cache still holds. */
template <class T, int N>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS, 3)
    cvd_group_norm_apply(const __grid_constant__ norm_args a)
{
    const cvd_group_norm_tiling &t = a.tiling;
    const share s = share_of(t, gridDim.x - 1 - blockIdx.x);
    float2 moments[N] = {};
    float biases[N] = {};
    cvd_await_inputs();
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (s.end == 0)
            break;
        moments[i] = a.d_moments[int64_t(s.image) * t.channels + s.channel + i];
        biases[i] = a.d_bias ? a.d_bias[s.channel + i] : 0;
    }
    for_pixels<T, N>(a, s, [&](int64_t pixel, const cvd_pack<T, N> &pack) {
        float values[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = (float(pack.values[i]) - moments[i].x) * moments[i].y + biases[i];
        if (cvd_function_is_activation(a.function.kind))
            cvd_apply(a.function, N, values, values, values);
        cvd_store<T>(a.d_y, pixel * t.y_pitch + s.channel, values, a.activation);
    });
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *first = &step->nodes[0], *last = &step->nodes[step->node_count - 1];
    const cvd_group_norm_tiling t = cvd_group_norm_make_tiling(step, config);
    char *d_workspace = static_cast<char *>(binding->d_workspace);
    norm_args args = {.tiling = t,
                      .d_x = binding->d_values[first->inputs[0]],
                      .d_y = binding->d_values[last->output],
                      .d_sums = reinterpret_cast<float2 *>(d_workspace),
                      .d_moments = reinterpret_cast<float2 *>(d_workspace + t.moments_offset_bytes),
                      .epsilon = first->operation.normalise.epsilon,
                      .function = cvd_operation_function(&step->nodes[t.function_node].operation),
                      .activation = last->operation.activation};
    if (t.scale_node) {
        const cvd_node *scale = &step->nodes[t.scale_node];
        const size_t count = size_t(t.channels);
        cvd_weight_pool *pool = binding->weights;
        CVD_TRY(cvd_weight_pool_floats(pool, scale->weights, count, count, &args.d_gain, err));
        CVD_TRY(cvd_weight_pool_floats(pool, scale->bias, count, count, &args.d_bias, err));
    }
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const unsigned blocks = unsigned(t.images * t.slabs * t.channel_tiles);
    *static_cast<norm_state *>(state) = {
        {args, CVD_PACKED_KERNEL_FOR(cvd_group_norm_sums, type, t.width), blocks},
        {args, cvd_group_norm_moments, unsigned(t.images * (t.channels / t.group_channels)),
         t.slabs * t.group_channels > 64 ? unsigned(CVD_BLOCK_THREADS) : 32U},
        {args, CVD_PACKED_KERNEL_FOR(cvd_group_norm_apply, type, t.width), blocks}};
    return CVD_OK;
}

cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    const norm_state *s = static_cast<const norm_state *>(state);
    CVD_TRY(s->sums.enqueue(stream, err));
    CVD_TRY(s->moments.enqueue(stream, err));
    return s->apply.enqueue(stream, err);
}

} // namespace

const cvd_algorithm cvd_cuda_group_norm = {
    .name = "group_norm",
    .revision = 1,
    .ops = 1U << CVD_OP_NORMALISE,
    .refusal = cvd_refusal_on_gpu<cvd_group_norm_refusal>,
    .configs = cvd_configs_on_gpu<cvd_group_norm_configs>,
    .state_bytes = sizeof(norm_state),
    .bind = bind,
    .run = run,
};
