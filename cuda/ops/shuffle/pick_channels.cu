/* Each output channel taken from one channel of the same pixel. */
#include "ops/loops.cuh"

extern "C" {
#include "backend/channel_pick.h"
}

namespace
{

using pick_call = cvd_kernel_call<cvd_channel_pick>;

constexpr int PIXELS = 8; /* a thread's loads in flight */

/* Reads    d_x [pixel][pitch], and d_table.
 * Writes   d_y [pixel][pitch].
 * Threads  one per channel of PIXELS pixels, channel fastest, so a warp's stores are contiguous. */
template <class T>
__global__ void cvd_pick_channels(const __grid_constant__ cvd_channel_pick a)
{
    cvd_launch_dependents();
    CVD_FOR_EACH (item, (a.pixels + PIXELS - 1) / PIXELS * a.channels) {
        int64_t run = item;
        const int c = cvd_divmod(&run, a.channels);
        const int64_t first = run * PIXELS;
        const float index = a.d_table[2 * c], coefficient = a.d_table[2 * c + 1];
        const bool reads = coefficient != 0 && index >= 0;
        const float fill = coefficient != 0 ? a.d_table[2 * a.channels] : 0;
        const T *x = static_cast<const T *>(a.d_x) + first * a.x_pitch + (reads ? int(index) : 0);
        T *y = static_cast<T *>(a.d_y) + first * a.y_pitch + c;
        cvd_grid_dependency_wait();
        T values[PIXELS];
#pragma unroll
        for (int i = 0; i < PIXELS; i++)
            values[i] = reads && first + i < a.pixels ? x[int64_t(i) * a.x_pitch] : T(0.0F);
#pragma unroll
        for (int i = 0; i < PIXELS; i++)
            if (first + i < a.pixels)
                y[int64_t(i) * a.y_pitch] =
                    T(cvd_activate(coefficient * (reads ? float(values[i]) : fill), a.activation));
    }
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const size_t count = cvd_plain_config(step, device, out);
    out[0].estimate_s *= 0.9; /* the general kernel has the same estimate, and is slower */
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    cvd_channel_pick args;
    CVD_TRY(cvd_channel_pick_bind(&args, step, config, binding, err));
    *static_cast<pick_call *>(state) = {
        args, CVD_KERNEL_FOR(cvd_pick_channels, type),
        cvd_blocks_for(cvd_ceil_div(args.pixels, PIXELS) * args.channels)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_pick_channels = {
    .name = "pick_channels",
    .revision = 1,
    .ops = 1U << CVD_OP_RESAMPLE,
    .refusal = cvd_channel_pick_refusal,
    .configs = configs,
    .state_bytes = sizeof(pick_call),
    .bind = bind,
    .run = pick_call::run,
};
