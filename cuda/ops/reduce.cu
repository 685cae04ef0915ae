/* Reductions, and matrix multiplications in which neither operand is a weight. */
#include "ops/team.cuh"

extern "C" {
#include "backend/portable/portable.h"
}

namespace
{

/* output = the fold of x, or of x * y, over the inner loops. T is the inputs' type. The output may
 * have another, as a sum that is kept in fp32 and the index of a maximum do.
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
        const cvd_partial all = cvd_team_fold(a.fold, part, args.team);
        if (member != 0)
            continue;
        if (a.fold == CVD_FOLD_ARGMAX)
            cvd_write_integer(a.d_output, args.output_type, origin.of[CVD_OUT], all.index,
                              a.activation);
        else
            cvd_write_float(a.d_output, args.output_type, origin.of[CVD_OUT],
                            cvd_fold_result(a.fold, all, inner.items), a.activation);
    }
}

/* A reduction of weights alone reads nothing of this type. */
cvd_dtype input_type(const cvd_step *step)
{
    const cvd_node *node = &step->nodes[0];
    return node->input_count > 0 ? cvd_node_input(step, node, 0)->type : CVD_F32;
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_node *node = &step->nodes[0];
    if (cvd_node_is_integer(step, node))
        return "computes in floats only";
    if (node->input_count > 1 && cvd_node_input(step, node, 1)->type != input_type(step))
        return "needs both inputs in one type";
    const auto &reduce = node->operation.reduce;
    const cvd_dtype type = cvd_node_output(step, node)->type;
    const int digits = type == CVD_BF16 ? 8 : type == CVD_F16 ? 11 : 24;
    if (reduce.fold == CVD_FOLD_ARGMAX && type != CVD_I64 &&
        cvd_nest_count(&reduce.nest, reduce.nest.marked) > 1 << digits)
        return "this precision cannot hold every index of so long an axis";
    return cvd_refuse_fused(step, device);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = input_type(step);
    return cvd_team_bind(state, CVD_KERNEL_FOR(cvd_reduce, type), step, config, binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_reduce = {
    .name = "reduce",
    .revision = 1,
    .ops = 1U << CVD_OP_REDUCE,
    .takes = CVD_TAKES_UNQUANTISED,
    .is_baseline = true,
    .refusal = refusal,
    .configs = cvd_team_configs,
    .state_bytes = sizeof(cvd_team_call),
    .bind = bind,
    .run = cvd_team_call::run,
};
