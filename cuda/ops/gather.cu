/* Elements picked along one axis by a tensor of indices. */
#include "ops/loops.cuh"

namespace
{

using gather_call = cvd_kernel_call<cvd_loop_args>;

/* output = x at the index y, or NaN if that is outside the axis.
 * Threads  one per output, in the order of its memory. */
template <class T>
__global__ void cvd_gather(const __grid_constant__ cvd_loop_args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (item, a.coalesced.outer.items) {
        const cvd_offsets at = cvd_coalesced_seek(&a.coalesced, item);
        const float given = cvd_operand<T>(a, CVD_Y, at.of[CVD_Y]);
        const float index = given < 0 ? given + float(a.extent) : given;
        float value[] = {NAN};
        if (index >= 0 && index < float(a.extent))
            value[0] = cvd_operand<T>(a, CVD_X, at.of[CVD_X] + int(index) * a.coalesced.tap_stride);
        cvd_store<T>(a.d_output, at.of[CVD_OUT], value, a.activation);
    }
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_loop_nest &nest = step->nodes[0].operation.gather.nest;
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int digits = type == CVD_BF16 ? 8 : type == CVD_F16 ? 11 : 24;
    if (!nest.operands[CVD_Y].in_weights && nest.extent > 1 << digits)
        return "this precision cannot hold every index of so long an axis";
    return cvd_refuse_fused(step, device);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    cvd_loop_args args;
    CVD_TRY(cvd_loop_args_bind(&args, step, config, binding, err));
    *static_cast<gather_call *>(state) = {
        args, CVD_KERNEL_FOR(cvd_gather, cvd_precision_storage(step->precision)),
        cvd_blocks_for(args.coalesced.outer.items)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_gather = {
    .name = "gather",
    .revision = 1,
    .ops = 1U << CVD_OP_GATHER,
    .is_baseline = true,
    .refusal = refusal,
    .state_bytes = sizeof(gather_call),
    .bind = bind,
    .run = gather_call::run,
};
