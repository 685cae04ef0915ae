/* Softmax over the channels in one pass, with each pixel held in the registers of a team. */
#include "ops/statistics/butterfly.cuh"
#include "runtime/algorithms.h"

namespace
{

enum { BLOCK_SHIFT = 8, MOST_PACKS = 4 };

struct softmax_args {
    const void *d_x;
    void *d_y;
    int64_t pixels;
    int channels, x_pitch, y_pitch, team_shift;
};
using softmax_call = cvd_kernel_call<softmax_args>;

/* Reads    d_x [pixel][pitch], in packs of 16 bytes, the last of which may be ragged.
 * Writes   d_y [pixel][pitch]. The results are positive, so a fused ReLU has nothing to do.
 * Threads  2^team_shift per pixel, each with up to PACKS packs. */
template <class T, int PACKS>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS) cvd_team_softmax(const softmax_args a)
{
    constexpr int N = 16 / sizeof(T);
    const int members = 1 << a.team_shift, member = threadIdx.x & (members - 1);
    const int64_t pixel = (int64_t(blockIdx.x) * CVD_BLOCK_THREADS + threadIdx.x) >> a.team_shift;
    const int channels = pixel < a.pixels ? a.channels : 0;
    float values[PACKS][N], largest[] = {-INFINITY}, sum[] = {0};
    cvd_await_inputs();
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        const int first = (p * members + member) * N;
        cvd_pack<T, N> pack = {};
        if (first < channels)
            pack = cvd_load_pack<T, N>(a.d_x, pixel * a.x_pitch + first);
#pragma unroll
        for (int i = 0; i < N; i++) {
            values[p][i] = first + i < channels ? float(pack.values[i]) : -INFINITY;
            largest[0] = fmaxf(largest[0], values[p][i]);
        }
    }
    cvd_butterfly(largest, 1, members, [](float x, float y) { return fmaxf(x, y); });
#pragma unroll
    for (auto &pack : values)
#pragma unroll
        for (float &value : pack)
            sum[0] += value =
                sizeof(T) == 2 ? __expf(value - largest[0]) : expf(value - largest[0]);
    cvd_butterfly(sum, 1, members, [](float x, float y) { return x + y; });
    const float gain = 1 / sum[0];
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        const int first = (p * members + member) * N;
#pragma unroll
        for (float &value : values[p])
            value *= gain;
        cvd_store_ragged<T>(a.d_y, pixel * a.y_pitch + first, values[p], channels - first);
    }
}

template <class T>
auto kernel_for(int packs)
{
    return packs == 1   ? cvd_team_softmax<T, 1>
           : packs == 2 ? cvd_team_softmax<T, 2>
                        : cvd_team_softmax<T, MOST_PACKS>;
}

int64_t packs_of(const cvd_view *view)
{
    return cvd_ceil_div(view->dims[CVD_C] * int64_t(cvd_dtype_bytes(view->type)), 16);
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    for (const cvd_value *v = step->values; v < step->values + step->value_count; v++)
        if (v->view.strides[CVD_W] * int64_t(cvd_dtype_bytes(v->view.type)) % 16 != 0)
            return "needs pitches that are multiples of 16 bytes";
    if (packs_of(&step->values[0].view) > MOST_PACKS << BLOCK_SHIFT)
        return "takes up to 16 KiB per pixel";
    return cvd_refuse_fused(step, device);
}

size_t configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    const int64_t packs = packs_of(&step->values[0].view);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int each = MOST_PACKS; each >= 1; each /= 2) {
        int shift = 0;
        while (each << shift < packs)
            shift++;
        if (shift > BLOCK_SHIFT || (each > 1 && 2 * packs <= each))
            continue;
        cvd_config config = {.numbers = {shift, each},
                             .estimate_s = cvd_gpu_streaming_s(cvd_step_bytes(step)) *
                                           (each == 2 ? 0.9 : 0.95)};
        cvd_config_print(&config, "team=%d packs=%d", 1 << shift, each);
        cvd_config_append(&list, &config);
    }
    return list.count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const softmax_args args = {.d_x = binding->d_values[node->inputs[0]],
                               .d_y = binding->d_values[node->output],
                               .pixels = cvd_view_pixels(x),
                               .channels = int(x->dims[CVD_C]),
                               .x_pitch = int(x->strides[CVD_W]),
                               .y_pitch = int(y->strides[CVD_W]),
                               .team_shift = config->numbers[0]};
    *static_cast<softmax_call *>(state) = {
        args, CVD_KERNEL_FOR(kernel_for, x->type)(config->numbers[1]),
        unsigned(cvd_ceil_div(args.pixels << args.team_shift, CVD_BLOCK_THREADS))};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_team_softmax = {
    .name = "team_softmax",
    .revision = 1,
    .ops = 1U << CVD_OP_SOFTMAX,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(softmax_call),
    .bind = bind,
    .run = softmax_call::run,
};
