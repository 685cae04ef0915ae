/* Indirect GEMM: the kernel reads the input where it lies, through a pointer for each tap. For a
 * 1x1 filter that is a plain GEMM. */
#include "cpu/conv/gemm.h"

enum { FEW_CHANNELS = 16 };

static const double pointer_s = 1e-9;

static void point_at_taps(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                          const float **pieces)
{
    (void)scratch;
    const cvd_conv conv = gemm->layer.conv; /* a copy: no store aliases it */
    cvd_cpu_window window = cvd_cpu_window_at(&gemm->layer, first);
    for (; count > 0; count--, cvd_cpu_window_advance(&conv, &window)) {
        for (int r = 0; r < conv.r; r++) {
            for (int s = 0; s < conv.s; s++) {
                const float *x = cvd_cpu_window_tap(&conv, &window, r, s);
                *pieces++ = x ? x : gemm->zeros;
            }
        }
    }
}

/* A filter row's taps lie side by side in a dense image, so one pointer serves them all. Only
 * windows that reach into the padding are copied. */
static void point_at_rows(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                          const float **pieces)
{
    const cvd_conv conv = gemm->layer.conv;
    const int64_t reach = (int64_t)(conv.r - 1) * conv.dilation_h;
    const int64_t down = (int64_t)conv.dilation_h * conv.w * conv.c;
    cvd_cpu_window window = cvd_cpu_window_at(&gemm->layer, first);
    for (; count > 0; count--, cvd_cpu_window_advance(&conv, &window)) {
        if (window.left >= 0 && window.left + conv.s <= conv.w && window.top >= 0 &&
            window.top + reach < conv.h) {
            const float *corner = window.image + (window.top * conv.w + window.left) * conv.c;
            for (int r = 0; r < conv.r; r++)
                *pieces++ = corner + r * down;
            continue;
        }
        for (int r = 0; r < conv.r; r++, scratch += gemm->piece_floats) {
            cvd_gemm_copy_taps(&conv, &window, r, scratch);
            *pieces++ = scratch;
        }
    }
}

static void point_at_pixels(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                            const float **pieces)
{
    (void)scratch;
    const float *x = gemm->layer.x;
    const int64_t pitch = gemm->layer.conv.x_pitch;
    for (int64_t i = 0; i < count; i++)
        pieces[i] = x + (first + i) * pitch;
}

static cvd_gemm_source source(const cvd_conv *conv)
{
    const int64_t taps = (int64_t)conv->r * conv->s;
    if (cvd_conv_is_pointwise(conv))
        return (cvd_gemm_source){.pieces = 1, .gather = point_at_pixels};
    if (conv->c < FEW_CHANNELS && conv->x_pitch == conv->c && conv->groups == 1 &&
        conv->dilation_w == 1 && conv->s > 1 && conv->s < conv->w)
        return (cvd_gemm_source){.pieces = conv->r,
                                 .scratch_floats = taps * conv->c,
                                 .pixel_s = conv->r * pointer_s,
                                 .gather = point_at_rows};
    return (cvd_gemm_source){
        .pieces = taps, .pixel_s = (double)taps * pointer_s, .gather = point_at_taps};
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_operation *operation = &step->nodes[0].operation;
    if (operation->conv.groups > 1 && operation->conv.groups == operation->conv.filters)
        return "a group of one filter is no matrix product";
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

const cvd_algorithm cvd_cpu_indirect_gemm = {
    .name = "indirect_gemm",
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
