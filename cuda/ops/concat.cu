/* Tensors joined along their channels or their pixels. */
#include "ops/loops.cuh"

namespace
{

using concat_call = cvd_kernel_call<cvd_bound_concat>;

/* Reads    d_inputs, each [pixel][pitch].
 * Writes   d_output [pixel][pitch].
 * Threads  one per N channels of an output pixel, channel fastest. */
template <class T, int N>
__global__ void cvd_concat(const __grid_constant__ cvd_bound_concat a)
{
    cvd_launch_dependents();
    CVD_FOR_EACH (pack, a.pixels * (a.channels / N)) {
        int64_t pixel = pack, offset;
        const int channel = cvd_divmod(&pixel, a.channels / N) * N;
        const int input = cvd_concat_source(&a, pixel, channel, &offset);
        const void *d_input = a.d_inputs[input];
        cvd_grid_dependency_wait();
        float values[N];
        cvd_load<T>(values, d_input, offset);
        cvd_store<T>(a.d_output, pixel * a.pitch + channel, values, a.activation);
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int width = cvd_pack_width(step);
    cvd_bound_concat args;
    CVD_TRY(cvd_concat_bind(&args, step, config, binding, err));
    *static_cast<concat_call *>(state) = {args, CVD_PACKED_KERNEL_FOR(cvd_concat, type, width),
                                          cvd_blocks_for(args.pixels * (args.channels / width))};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_concat = {
    .name = "concat",
    .revision = 2,
    .ops = 1U << CVD_OP_CONCAT,
    .is_baseline = true,
    .state_bytes = sizeof(concat_call),
    .bind = bind,
    .run = concat_call::run,
};
