/* Layer normalisation over the channels, with its scale: see ops/layer_norm_tiling.h. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "ops/layer_norm_tiling.h"
}

namespace
{

struct norm_args {
    const void *d_x;
    const float *d_gain, *d_bias; /* both may be null */
    void *d_y;
    cvd_norm_tiling tiling;
    float channel_weight, epsilon;
    cvd_activation activation;
    bool backwards;
};
using norm_call = cvd_kernel_call<norm_args>;

/* Sums over a team's lanes. The whole warp must call it. */
CVD_DEVICE float team_sum(float value, int lanes)
{
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        if (distance < lanes)
            value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

/* Takes the mean off a team's values and gives the reciprocal of their deviation. The lane has
 * `own` packs. All is relative to the first channel, so that a large mean costs no digits. */
template <int PACKS, int N>
CVD_DEVICE float centre(float (&values)[PACKS][N], int own, const norm_args &a)
{
    const int lanes = 1 << a.tiling.team_shift;
    const float first = __shfl_sync(~0U, values[0][0], 0, lanes);
    float sum = 0, squares = 0;
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        float part = 0;
        for (float &value : values[p])
            part += value -= first;
        sum += p < own ? part : 0;
    }
    const float mean = team_sum(sum, lanes) * a.channel_weight;
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        float part = 0;
        for (float &value : values[p]) {
            value -= mean;
            part = fmaf(value, value, part);
        }
        squares += p < own ? part : 0;
    }
    return rsqrtf(fmaf(team_sum(squares, lanes), a.channel_weight, a.epsilon));
}

/* y = (x - mean) / deviation * gain + bias, over the channels of each pixel.
 * Reads    d_x [pixel][pitch], once.
 * Writes   d_y [pixel][pitch].
 * Threads  a team per pixel, which loads its next pixel while it works on one. Lanes past the last
 *          pack or pixel repeat it and store nothing, so that all join the shuffles. */
template <class T, int PACKS>
__global__ void __launch_bounds__(CVD_NORM_THREADS) cvd_layer_norm(const norm_args a)
{
    constexpr int N = 16 / sizeof(T);
    const cvd_norm_tiling &tiling = a.tiling;
    const int shift = tiling.team_shift, lane = threadIdx.x & ((1 << shift) - 1);
    const int teams = CVD_NORM_THREADS >> shift;
    const int own = (tiling.packs - lane + (1 << shift) - 1) >> shift;
    const int block = a.backwards ? tiling.blocks - 1 - blockIdx.x : blockIdx.x;
    const auto channel = [&](int p) { return min(lane + (p << shift), tiling.packs - 1) * N; };
    cvd_launch_dependents();

    float gains[PACKS][N], biases[PACKS][N];
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        for (int i = 0; i < N; i++)
            gains[p][i] = 1, biases[p][i] = 0;
        if (a.d_gain) {
            cvd_load_floats(gains[p], a.d_gain, channel(p));
            cvd_load_floats(biases[p], a.d_bias, channel(p));
        }
    }
    cvd_pack<T, N> next[PACKS];
    const auto fetch = [&](int pixel) {
        const int64_t start = int64_t(min(pixel, tiling.pixels - 1)) * (tiling.x_pitch * N);
#pragma unroll
        for (int p = 0; p < PACKS; p++)
            next[p] = cvd_load_pack<T, N>(a.d_x, start + channel(p));
    };
    int pixel = block * teams * tiling.turns + (threadIdx.x >> shift);
    cvd_grid_dependency_wait();
    fetch(pixel);
#pragma unroll 1
    for (int left = tiling.turns; left > 0; left--, pixel += teams) {
        float values[PACKS][N];
#pragma unroll
        for (int p = 0; p < PACKS; p++)
            for (int i = 0; i < N; i++)
                values[p][i] = float(next[p].values[i]);
        if (left > 1)
            fetch(pixel + teams);
        const float scale = centre(values, own, a);
#pragma unroll
        for (int p = 0; p < PACKS; p++) {
            for (int i = 0; i < N; i++)
                values[p][i] = fmaf(values[p][i] * scale, gains[p][i], biases[p][i]);
            if (p < own && pixel < tiling.pixels)
                cvd_store<T>(a.d_y, int64_t(pixel) * (tiling.y_pitch * N) + channel(p), values[p],
                             a.activation);
        }
    }
}

template <class T>
auto kernel_for(int lane_packs) -> void (*)(norm_args)
{
#define CHOOSE(PACKS)                                                                              \
    if constexpr (PACKS * 16 / sizeof(T) <= CVD_NORM_MOST_LANE_CHANNELS)                           \
        if (lane_packs == PACKS)                                                                   \
            return cvd_layer_norm<T, PACKS>;
    CVD_NORM_LANE_PACKS(CHOOSE)
#undef CHOOSE
    return nullptr;
}

const char *refusal(const cvd_step *step, const cvd_device *)
{
    return cvd_norm_refusal(step);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *first = &step->nodes[0], *last = &step->nodes[step->node_count - 1];
    const cvd_view *y = cvd_node_output(step, last);
    const size_t channels = size_t(y->dims[CVD_C]);
    norm_args args = {.d_x = binding->d_values[first->inputs[0]],
                      .d_y = binding->d_values[last->output],
                      .tiling = cvd_norm_make_tiling(step, config),
                      .channel_weight = 1 / float(channels),
                      .epsilon = first->operation.normalise.epsilon,
                      .activation = last->operation.activation,
                      .backwards = binding->depth % 2 != 0};
    if (last != first) {
        cvd_weight_pool *pool = binding->weights;
        CVD_TRY(cvd_weight_pool_floats(pool, last->weights, channels, channels, &args.d_gain, err));
        CVD_TRY(cvd_weight_pool_floats(pool, last->bias, channels, channels, &args.d_bias, err));
    }
    *static_cast<norm_call *>(state) = {args,
                                        CVD_KERNEL_FOR(kernel_for, y->type)(args.tiling.lane_packs),
                                        unsigned(args.tiling.blocks), CVD_NORM_THREADS};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_layer_norm = {
    .name = "layer_norm",
    .revision = 1,
    .ops = 1U << CVD_OP_NORMALISE,
    .refusal = refusal,
    .configs = cvd_configs_on_gpu<cvd_norm_configs>,
    .state_bytes = sizeof(norm_call),
    .bind = bind,
    .run = norm_call::run,
};
