/* Layer, instance and group normalisation. */
#include "ops/team.cuh"

namespace
{

/* y = (x - mean) / sqrt(variance + epsilon) over the inner loops.
 * Reads    x three times: for the mean, the variance and the result. Sums are relative to a group's
 *          first element, so that a large mean costs no precision.
 * Threads  one team per group. */
template <class T>
__global__ void cvd_normalise(const __grid_constant__ cvd_team_args args)
{
    const cvd_loop_args &a = args.bound;
    const cvd_loops &inner = a.coalesced.inner;
    const T *d_x = static_cast<const T *>(a.d_operands[CVD_X]);
    cvd_await_inputs();
    CVD_FOR_EACH (thread, a.coalesced.outer.items * args.team) {
        int64_t item = thread;
        const int member = cvd_divmod(&item, args.team);
        const cvd_offsets origin = cvd_coalesced_seek(&a.coalesced, item);
        const float first = float(d_x[origin.of[CVD_X]]), count = float(inner.items);

        cvd_partial sum = {}, squares = {};
        for (int64_t term = member; term < inner.items; term += args.team)
            sum.value += float(d_x[cvd_loops_seek(&inner, term, origin).of[CVD_X]]) - first;
        const float mean = cvd_team_fold(CVD_FOLD_SUM, sum, args.team).value / count;
        for (int64_t term = member; term < inner.items; term += args.team) {
            const float deviation =
                float(d_x[cvd_loops_seek(&inner, term, origin).of[CVD_X]]) - first - mean;
            squares.value += deviation * deviation;
        }
        const float variance = cvd_team_fold(CVD_FOLD_SUM, squares, args.team).value / count;
        const float gain = rsqrtf(variance + a.function.alpha);
        for (int64_t term = member; term < inner.items; term += args.team) {
            const cvd_offsets at = cvd_loops_seek(&inner, term, origin);
            const float result[] = {(float(d_x[at.of[CVD_X]]) - first - mean) * gain};
            cvd_store<T>(a.d_output, at.of[CVD_OUT], result, a.activation);
        }
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    return cvd_team_bind(state, CVD_KERNEL_FOR(cvd_normalise, type), step, config, binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_normalise = {
    .name = "normalise",
    .revision = 1,
    .ops = 1U << CVD_OP_NORMALISE,
    .is_baseline = true,
    .configs = cvd_team_configs,
    .state_bytes = sizeof(cvd_team_call),
    .bind = bind,
    .run = cvd_team_call::run,
};
