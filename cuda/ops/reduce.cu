/* Reductions, and matrix multiplications in which neither operand is a weight. */
#include "ops/team.cuh"

namespace
{

/* output = the fold of x, or of x * y, over the inner loops.
 * Threads  one team per output, whose members stride over the terms. */
template <class T>
__global__ void cvd_reduce(const __grid_constant__ cvd_team_args args)
{
    const cvd_loop_args &a = args.bound;
    const cvd_loops &inner = a.coalesced.inner;
    cvd_await_inputs();
    CVD_FOR_EACH (thread, a.coalesced.outer.items * args.team) {
        int64_t item = thread;
        const int member = cvd_divmod(&item, args.team);
        const cvd_offsets origin = cvd_coalesced_seek(&a.coalesced, item);
        cvd_partial part = cvd_fold_nothing(a.fold);
        for (int64_t term = member; term < inner.items; term += args.team) {
            const cvd_offsets at = cvd_loops_seek(&inner, term, origin);
            float x = cvd_operand<T>(a, CVD_X, at.of[CVD_X]);
            if (a.d_operands[CVD_Y])
                x *= cvd_operand<T>(a, CVD_Y, at.of[CVD_Y]);
            part = cvd_fold_take(a.fold, part, x, term);
        }
        const float result[] = {
            cvd_fold_result(a.fold, cvd_team_fold(a.fold, part, args.team), inner.items)};
        if (member == 0)
            cvd_store<T>(a.d_output, origin.of[CVD_OUT], result, a.activation);
    }
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const auto &reduce = step->nodes[0].operation.reduce;
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int digits = type == CVD_BF16 ? 8 : type == CVD_F16 ? 11 : 24;
    if (reduce.fold == CVD_FOLD_ARGMAX &&
        cvd_nest_count(&reduce.nest, reduce.nest.marked) > 1 << digits)
        return "this precision cannot hold every index of so long an axis";
    return cvd_refuse_fused(step, device);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    return cvd_team_bind(state, CVD_KERNEL_FOR(cvd_reduce, type), step, config, binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_reduce = {
    .name = "reduce",
    .revision = 1,
    .ops = 1U << CVD_OP_REDUCE,
    .is_baseline = true,
    .refusal = refusal,
    .configs = cvd_team_configs,
    .state_bytes = sizeof(cvd_team_call),
    .bind = bind,
    .run = cvd_team_call::run,
};
