/* Several elementwise layers in one pass, and single ones whose tensors differ in type. */
#include "ops/loops.cuh"

extern "C" {
#include "backend/map_chain.h"
#include "ops/loops32.h"
}

namespace
{

struct chain_args {
    cvd_map_chain chain;
    cvd_loops32 loops[CVD_MAX_NODES];
    bool packed[CVD_MAX_NODES][CVD_MAX_OPERANDS]; /* the operand can be read as whole vectors */
    int packs;
};
using chain_call = cvd_kernel_call<chain_args>;

template <class T, int N>
CVD_DEVICE void load_as(float (&to)[N], const void *d_data, int at, int stride, bool packed)
{
    if (!packed) {
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = float(static_cast<const T *>(d_data)[at + i * stride]);
    } else if constexpr (sizeof(T) == sizeof(float)) {
        cvd_load_floats(to, static_cast<const float *>(d_data), at);
    } else {
        cvd_load<T>(to, d_data, at);
    }
}

template <int N>
CVD_DEVICE void store_floats(void *d_data, int at, const float (&from)[N])
{
    constexpr int PIECE = N < 4 ? N : 4;
#pragma unroll
    for (int first = 0; first < N; first += PIECE) {
        float piece[PIECE];
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            piece[i] = from[first + i];
        cvd_store<float>(d_data, at + first, piece);
    }
}

/* Threads  one per N items, in the order of the output's memory. */
template <int N>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS)
    cvd_run_map_chain(const __grid_constant__ chain_args a)
{
    const int pack = blockIdx.x * CVD_BLOCK_THREADS + threadIdx.x;
    cvd_await_inputs();
    if (pack >= a.packs)
        return;
    float last[N] = {}, saved[N] = {};
    int output = 0;
#pragma unroll 1
    for (int l = 0; l < a.chain.count; l++) {
        const cvd_link &link = a.chain.links[l];
        const cvd_offsets at = cvd_loops32_seek(&a.loops[l], pack * N);
        float operands[CVD_MAX_OPERANDS][N];
#pragma unroll
        for (int o = 0; o < CVD_MAX_OPERANDS; o++) {
            const int offset = int(at.of[o]), stride = a.loops[l].strides[0][o];
            if (link.sources[o] != CVD_FROM_MEMORY) {
#pragma unroll
                for (int i = 0; i < N; i++)
                    operands[o][i] = link.sources[o] == CVD_FROM_SAVED ? saved[i] : last[i];
            } else if (link.types[o] == CVD_F16) {
                load_as<half>(operands[o], link.d_operands[o], offset, stride, a.packed[l][o]);
            } else if (link.types[o] == CVD_BF16) {
                load_as<bfloat>(operands[o], link.d_operands[o], offset, stride, a.packed[l][o]);
            } else {
                load_as<float>(operands[o], link.d_operands[o], offset, stride, a.packed[l][o]);
            }
        }
        cvd_apply(link.function, N, operands[CVD_X], operands[CVD_Y], last);
        if (link.d_bias)
            load_as<float>(operands[CVD_Y], link.d_bias, int(at.of[CVD_Y]),
                           a.loops[l].strides[0][CVD_Y], a.packed[l][CVD_Y]);
#pragma unroll
        for (int i = 0; i < N; i++) {
            last[i] =
                cvd_activate(link.d_bias ? last[i] + operands[CVD_Y][i] : last[i], link.activation);
            saved[i] = link.saves ? last[i] : saved[i];
        }
        output = int(at.of[CVD_OUT]);
    }
    if (a.chain.output_type == CVD_F16)
        cvd_store<half>(a.chain.d_output, output, last);
    else if (a.chain.output_type == CVD_BF16)
        cvd_store<bfloat>(a.chain.d_output, output, last);
    else
        store_floats(a.chain.d_output, output, last);
}

bool is_packed(const cvd_loops32 &loops, int access, cvd_dtype type, int width)
{
    const int multiple = type == CVD_F32 && width > 4 ? 4 : width;
    bool packed = loops.strides[0][access] == 1 && loops.starts[access] % multiple == 0;
    for (int loop = 1; loop < loops.count; loop++)
        packed &= loops.strides[loop][access] % multiple == 0;
    return packed;
}

cvd_loops32 loops_of(const cvd_step *step, int link)
{
    const cvd_coalesced coalesced = cvd_link_loops(step, link);
    return cvd_loops32_make(&coalesced);
}

int widest(const cvd_step *step)
{
    const int last = step->node_count - 1;
    const cvd_dtype type = cvd_node_output(step, &step->nodes[last])->type;
    for (int width = step->precision <= CVD_TF32 ? 4 : 8; width >= 4; width /= 2) {
        bool suits = is_packed(loops_of(step, last), CVD_OUT, type, width);
        for (int link = 0; link <= last; link++)
            suits &= loops_of(step, link).sizes[0].value % width == 0;
        if (suits)
            return width;
    }
    return 1;
}

const char *refusal(const cvd_step *step, const cvd_device *)
{
    if (step->node_count == 1 && !cvd_step_is_mixed(step))
        return "takes a single layer only if its tensors differ in type";
    const char *why = cvd_map_chain_refusal(step);
    for (int link = 0; !why && link < step->node_count; link++)
        why = loops_of(step, link).count ? nullptr : "takes up to 2^31 elements, in up to 6 loops";
    return why;
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double link_s = 0.3e-6, thread_link_s = 2.5e-12;
    const double threads =
        double(cvd_view_elements(cvd_node_output(step, step->nodes))) / widest(step);
    const size_t count = cvd_plain_config(step, device, out);
    out->estimate_s += step->node_count * (link_s + threads * thread_link_s);
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const int width = widest(step);
    chain_args args = {.packs = int(cvd_view_elements(cvd_node_output(step, step->nodes)) / width)};
    CVD_TRY(cvd_map_chain_bind(&args.chain, step, binding, err));
    for (int link = 0; link < step->node_count; link++) {
        args.loops[link] = loops_of(step, link);
        for (int o = 0; o < CVD_MAX_OPERANDS; o++)
            args.packed[link][o] =
                is_packed(args.loops[link], o, args.chain.links[link].types[o], width);
    }
    const auto kernel = width == 8   ? cvd_run_map_chain<8>
                        : width == 4 ? cvd_run_map_chain<4>
                                     : cvd_run_map_chain<1>;
    *static_cast<chain_call *>(state) = {args, kernel,
                                         unsigned(cvd_ceil_div(args.packs, CVD_BLOCK_THREADS))};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_map_chain = {
    .name = "map_chain",
    .revision = 1,
    .ops = CVD_MAP_CHAIN_OPS,
    .takes = CVD_TAKES_UNQUANTISED,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(chain_call),
    .bind = bind,
    .run = chain_call::run,
};
