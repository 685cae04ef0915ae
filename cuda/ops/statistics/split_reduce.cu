/* Sums, extremes and arg max of one tensor, at memory speed along any axes. */
#include "ops/statistics/butterfly.cuh"
#include "runtime/algorithms.h"

extern "C" {
#include "backend/formulas.h"
#include "backend/portable/portable.h"
#include "ops/statistics/reduce_tiling.h"
}

namespace
{

enum { LOADS_IN_FLIGHT = 4 };

struct reduce_args {
    cvd_reduce_tiling tiling;
    const void *d_x;
    void *d_y;
    cvd_partial *d_partials; /* [slab][output] */
    cvd_dtype output_type;
    bool truncates;
    cvd_activation activation;
};

struct reduce_state {
    cvd_kernel_call<reduce_args> fold, merge;
};

/* A minimum is found as the largest of the negated terms. */
template <bool LARGEST>
CVD_DEVICE cvd_partial merged(cvd_partial a, cvd_partial b)
{
    return cvd_fold_merge(LARGEST ? CVD_FOLD_ARGMAX : CVD_FOLD_SUM, a, b);
}

CVD_DEVICE void store_result(const reduce_args &a, int64_t at, double value, int index)
{
    const cvd_fold fold = a.tiling.fold;
    value = fold == CVD_FOLD_ARGMAX ? index : fold == CVD_FOLD_MIN ? -value : value;
    if (a.output_type == CVD_I64) {
        const int64_t divisor = fold == CVD_FOLD_MEAN ? a.tiling.terms : 1;
        cvd_write_integer(a.d_y, CVD_I64, at, cvd_truncate(value) / divisor, a.activation);
        return;
    }
    const cvd_partial all = {float(value), 0};
    cvd_write_float(a.d_y, a.output_type, at,
                    fold == CVD_FOLD_ARGMAX ? all.value
                                            : cvd_fold_result(fold, all, a.tiling.terms),
                    a.activation);
}

/* Reads    d_x, N elements at a time, which are terms of one output if ALONG_TERMS.
 * Writes   d_y, or d_partials if there are several slabs.
 * Threads  a team for each load's outputs and slab. Threads that read neighbours are neighbours. */
template <class T, int N, bool ALONG_TERMS, bool LARGEST>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS, 3)
    cvd_split_reduce(const __grid_constant__ reduce_args a)
{
    constexpr int PARTS = ALONG_TERMS ? 1 : N;
    const cvd_reduce_tiling &t = a.tiling;
    const int members = 1 << t.team_shift, block_teams = CVD_BLOCK_THREADS >> t.team_shift;
    const int member = ALONG_TERMS ? threadIdx.x & (members - 1) : threadIdx.x / block_teams;
    const int slab = blockIdx.x / t.blocks_per_slab;
    const int team = blockIdx.x % t.blocks_per_slab * block_teams +
                     (ALONG_TERMS ? threadIdx.x >> t.team_shift : threadIdx.x & (block_teams - 1));
    const bool active = team < t.teams;
    const cvd_offsets origin = cvd_loops32_seek(&t.outer, active ? team * PARTS : 0);
    const int end = active ? min((slab + 1) * t.slab_loads, t.loads) : 0;
    const float sign = t.fold == CVD_FOLD_MIN ? -1 : 1;
    cvd_partial parts[PARTS];
    for (cvd_partial &part : parts)
        part = cvd_fold_nothing(LARGEST ? CVD_FOLD_ARGMAX : CVD_FOLD_SUM);
    cvd_await_inputs();
#pragma unroll 1
    for (int first = slab * t.slab_loads + member; first < end;
         first += LOADS_IN_FLIGHT * members) {
        cvd_pack<T, N> packs[LOADS_IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < LOADS_IN_FLIGHT; k++) {
            const int term = min(first + k * members, end - 1) * (ALONG_TERMS ? N : 1);
            const int64_t at = t.inner.count == 1 ? term * t.inner.strides[0][CVD_X]
                                                  : cvd_loops32_seek(&t.inner, term).of[CVD_X];
            packs[k] = cvd_load_pack<T, N>(a.d_x, origin.of[CVD_X] + at);
        }
#pragma unroll
        for (int k = 0; k < LOADS_IN_FLIGHT; k++) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                const int load = first + k * members, term = ALONG_TERMS ? load * N + i : load;
                float x = float(packs[k].values[i]);
                x = a.truncates ? truncf(x) : x;
                x = LARGEST ? sign * x : t.fold == CVD_FOLD_L2 ? x * x : x;
                cvd_partial &part = parts[ALONG_TERMS ? 0 : i];
                if (load < end && term < t.terms)
                    part = merged<LARGEST>(part, {x, term});
            }
        }
    }
    cvd_butterfly(parts, ALONG_TERMS ? 1 : block_teams, ALONG_TERMS ? members : CVD_BLOCK_THREADS,
                  [](cvd_partial x, cvd_partial y) { return merged<LARGEST>(x, y); });
    if (!active || member != 0)
        return;
#pragma unroll
    for (int i = 0; i < PARTS; i++) {
        if (t.slabs > 1)
            a.d_partials[int64_t(slab) * t.outputs + team * PARTS + i] = parts[i];
        else
            store_result(a, origin.of[CVD_OUT] + i * t.output_stride, parts[i].value,
                         parts[i].index);
    }
}

/* Threads  one warp per output. Sums are merged in double precision, which keeps counts exact. */
template <bool LARGEST>
__global__ void cvd_merge_slabs(const __grid_constant__ reduce_args a)
{
    const cvd_reduce_tiling &t = a.tiling;
    const int64_t output = (int64_t(blockIdx.x) * CVD_BLOCK_THREADS + threadIdx.x) / 32;
    cvd_partial best[] = {cvd_fold_nothing(CVD_FOLD_ARGMAX)};
    double sum[] = {0};
    cvd_await_inputs();
    for (int slab = threadIdx.x % 32; output < t.outputs && slab < t.slabs; slab += 32) {
        const cvd_partial part = a.d_partials[int64_t(slab) * t.outputs + output];
        best[0] = merged<true>(best[0], part);
        sum[0] += part.value;
    }
    if (LARGEST)
        cvd_butterfly(best, 1, 32, [](cvd_partial x, cvd_partial y) { return merged<true>(x, y); });
    else
        cvd_butterfly(sum, 1, 32, [](double x, double y) { return x + y; });
    if (output < t.outputs && threadIdx.x % 32 == 0)
        store_result(a, cvd_loops32_seek(&t.outer, int(output)).of[CVD_OUT],
                     LARGEST ? best[0].value : sum[0], best[0].index);
}

using reduce_kernel = void (*)(reduce_args);

template <class T, int N>
reduce_kernel kernel_for(bool along_terms, bool largest)
{
    if (along_terms)
        return largest ? cvd_split_reduce<T, N, true, true> : cvd_split_reduce<T, N, true, false>;
    return largest ? cvd_split_reduce<T, N, false, true> : cvd_split_reduce<T, N, false, false>;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_reduce_tiling t = cvd_reduce_make_tiling(step, config);
    const cvd_dtype type = cvd_node_input(step, node, 0)->type;
    const bool largest =
        t.fold == CVD_FOLD_MAX || t.fold == CVD_FOLD_MIN || t.fold == CVD_FOLD_ARGMAX;
    const reduce_args args = {.tiling = t,
                              .d_x = binding->d_values[node->inputs[0]],
                              .d_y = binding->d_values[node->output],
                              .d_partials = static_cast<cvd_partial *>(binding->d_workspace),
                              .output_type = cvd_node_output(step, node)->type,
                              .truncates = cvd_node_is_integer(step, node),
                              .activation = node->operation.activation};
    *static_cast<reduce_state *>(state) = {
        {args, CVD_PACKED_KERNEL_FOR(kernel_for, type, t.width)(t.along_terms, largest),
         unsigned(t.blocks_per_slab * t.slabs)},
        {args, largest ? cvd_merge_slabs<true> : cvd_merge_slabs<false>,
         unsigned(cvd_ceil_div(t.outputs, CVD_BLOCK_THREADS / 32))}};
    return CVD_OK;
}

cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    const reduce_state *s = static_cast<const reduce_state *>(state);
    CVD_TRY(s->fold.enqueue(stream, err));
    return s->fold.args.tiling.slabs > 1 ? s->merge.enqueue(stream, err) : CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_split_reduce = {
    .name = "split_reduce",
    .revision = 1,
    .ops = 1U << CVD_OP_REDUCE | 1U << CVD_OP_GLOBAL_AVG_POOL,
    .takes = CVD_TAKES_UNQUANTISED,
    .refusal = cvd_refusal_on_gpu<cvd_reduce_refusal>,
    .configs = cvd_configs_on_gpu<cvd_reduce_configs>,
    .state_bytes = sizeof(reduce_state),
    .bind = bind,
    .run = run,
};
