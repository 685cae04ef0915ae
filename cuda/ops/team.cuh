/* team.cuh: the threads that share one item's inner loops: one thread, a warp or a block. */
#pragma once

#include "ops/loops.cuh"

#include <cstdio>
#include <initializer_list>

enum { CVD_WARP_THREADS = 32 };

struct cvd_team_args {
    cvd_loop_args bound;
    int team;
    cvd_dtype output_type;
};
using cvd_team_call = cvd_kernel_call<cvd_team_args>;

/* Gives every member the fold of all their parts, merged in a fixed order. All must call it. */
CVD_DEVICE cvd_partial cvd_team_fold(cvd_fold fold, cvd_partial part, int team)
{
    __shared__ cvd_partial of_warps[CVD_BLOCK_THREADS / CVD_WARP_THREADS];
    if (team == 1)
        return part;
    for (int distance = 1; distance < CVD_WARP_THREADS; distance *= 2) {
        const cvd_partial other = {__shfl_xor_sync(~0U, part.value, distance),
                                   __shfl_xor_sync(~0U, part.index, distance)};
        part = cvd_fold_merge(fold, part, other);
    }
    if (team == CVD_WARP_THREADS)
        return part;
    __syncthreads(); /* the last call's readers are done */
    if (threadIdx.x % CVD_WARP_THREADS == 0)
        of_warps[threadIdx.x / CVD_WARP_THREADS] = part;
    __syncthreads();
    part = of_warps[0];
    for (int warp = 1; warp < CVD_BLOCK_THREADS / CVD_WARP_THREADS; warp++)
        part = cvd_fold_merge(fold, part, of_warps[warp]);
    return part;
}

/* As cvd_algorithm.configs. A small team idles the GPU when items are few, and a large one idles
 * its own members when terms are few. */
inline size_t cvd_team_configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    const double busy_threads = 1 << 16, term_s = 1e-7, merge_terms = 3;
    const int64_t most_terms_each = 1024; /* a longer sum, one term at a time, loses digits */
    const cvd_coalesced coalesced = cvd_coalesce_loops(step, &step->nodes[0]);
    size_t count = 0;
    for (const int team : {1, int(CVD_WARP_THREADS), int(CVD_BLOCK_THREADS)}) {
        if (team < CVD_BLOCK_THREADS && coalesced.inner.items > team * most_terms_each)
            continue;
        const double rounds = fmax(double(coalesced.outer.items) * team / busy_threads, 1);
        const double terms =
            double(cvd_ceil_div(coalesced.inner.items, team)) + (team > 1 ? merge_terms : 0);
        out[count] = {.numbers = {team},
                      .estimate_s =
                          cvd_gpu_streaming_s(cvd_step_bytes(step)) + rounds * terms * term_s};
        snprintf(out[count++].text, sizeof out->text, "team=%d", team);
    }
    return count;
}

inline cvd_status cvd_team_bind(void *state, void (*kernel)(cvd_team_args), const cvd_step *step,
                                const cvd_config *config, const cvd_binding *binding,
                                cvd_error *err)
{
    cvd_team_args args = {.team = config->numbers[0],
                          .output_type = cvd_node_output(step, &step->nodes[0])->type};
    CVD_TRY(cvd_loop_args_bind(&args.bound, step, config, binding, err));
    *static_cast<cvd_team_call *>(state) = {
        args, kernel, cvd_blocks_for(args.bound.coalesced.outer.items * args.team)};
    return CVD_OK;
}
