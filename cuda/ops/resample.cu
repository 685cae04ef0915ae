/* Resizing, padding, gathering and unusual pools: one axis is remade from a table of taps. */
#include "ops/loops.cuh"

namespace
{

using resample_call = cvd_kernel_call<cvd_loop_args>;

/* output = the sum or maximum of its taps, each an input times a coefficient.
 * Reads    x, and d_weights [size][taps][index, coefficient] followed by the fill value.
 * Threads  one per N outputs that share a row of that table. */
template <class T, int N>
__global__ void cvd_resample(const __grid_constant__ cvd_loop_args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (pack, a.coalesced.outer.items / N) {
        const cvd_offsets at = cvd_coalesced_seek(&a.coalesced, pack * N);
        const float2 *taps = reinterpret_cast<const float2 *>(a.d_weights) + at.of[CVD_Y] * a.taps;
        float results[N], xs[N];
        for (float &result : results)
            result = cvd_fold_nothing(a.fold).value;
        for (int t = 0; t < a.taps; t++) {
            const float index = taps[t].x, coefficient = taps[t].y;
            if (coefficient == 0)
                continue;
            if (index >= 0)
                cvd_load_operand<T>(xs, a, CVD_X,
                                    at.of[CVD_X] + int(index) * a.coalesced.tap_stride);
            else
                for (float &x : xs)
                    x = a.d_weights[a.weight_count - 1];
            for (int i = 0; i < N; i++)
                results[i] = cvd_tap_take(a.fold, results[i], xs[i], coefficient);
        }
        cvd_store<T>(a.d_output, at.of[CVD_OUT], results, a.activation);
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int whole = int(16 / cvd_dtype_bytes(type));
    cvd_loop_args args;
    CVD_TRY(cvd_loop_args_bind(&args, step, nullptr, binding, err));
    const int width = cvd_loops_vectorise(&args, whole) ? whole : 1;
    *static_cast<resample_call *>(state) = {args, CVD_PACKED_KERNEL_FOR(cvd_resample, type, width),
                                            cvd_blocks_for(args.coalesced.outer.items / width)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_resample = {
    .name = "resample",
    .revision = 1,
    .ops = 1U << CVD_OP_RESAMPLE,
    .is_baseline = true,
    .state_bytes = sizeof(resample_call),
    .bind = bind,
    .run = resample_call::run,
};
