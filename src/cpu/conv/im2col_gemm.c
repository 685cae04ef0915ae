/* im2col + GEMM: each thread copies a block's windows into rows of its own, then multiplies those.
 * The copy pays only where taps have few channels. */
#include "cpu/conv/gemm.h"

enum { MOST_CHANNELS = 32 };

static const double copy_float_s = 0.4e-9;

static void copy_windows(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                         const float **pieces)
{
    const cvd_conv *conv = &gemm->layer.conv;
    cvd_cpu_window window = cvd_cpu_window_at(&gemm->layer, first);
    for (; count > 0; count--, cvd_cpu_window_advance(conv, &window)) {
        *pieces++ = scratch;
        for (int r = 0; r < conv->r; r++, scratch += (int64_t)conv->s * conv->c)
            cvd_gemm_copy_taps(conv, &window, r, scratch);
    }
}

static cvd_gemm_source source(const cvd_conv *conv)
{
    const int64_t floats = (int64_t)conv->r * conv->s * conv->c;
    return (cvd_gemm_source){.pieces = 1,
                             .scratch_floats = floats,
                             .pixel_s = (double)floats * copy_float_s,
                             .gather = copy_windows};
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (conv.r == 1 && conv.s == 1)
        return "a 1x1 filter's windows are rows already";
    if (conv.groups > 1 || conv.c > MOST_CHANNELS)
        return "takes up to 32 channels, in one group";
    return cvd_gemm_refusal(step, source);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    return cvd_gemm_configs(step, device, source, out);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    return cvd_gemm_bind(state, step, config, binding, source, err);
}

const cvd_algorithm cvd_cpu_im2col_gemm = {
    .name = "im2col_gemm",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(cvd_gemm),
    .bind = bind,
    .run = cvd_gemm_run,
    .offer = cvd_offer_conv_activation,
};
