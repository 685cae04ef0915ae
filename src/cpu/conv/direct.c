/* Direct convolution: one output pixel and one panel of 16 filters at a time, in plain C. It takes
 * any convolution, needs no workspace, and is the baseline. */
#include "cpu/conv/panels.h"

#include "cpu/simd/vector.h"

enum { VECTORS = 4, WIDTH = VECTORS * LANES, STRIP_PIXELS = 32 };

static const double flops_per_s = 25e9;

typedef struct {
    cvd_cpu_layer layer;
    cvd_panels panels;
} direct;

/* In a depthwise convolution a panel runs across groups, and each filter has its own channel. */
static cvd_panels panels_of(cvd_conv conv)
{
    conv.groups = cvd_conv_is_depthwise(&conv) ? 1 : conv.groups;
    return cvd_panels_make(&conv, WIDTH, WIDTH);
}

static void sum_window(const cvd_cpu_layer *layer, const cvd_panel *panel,
                       const cvd_cpu_window *window, float *to)
{
    const cvd_conv *conv = &layer->conv;
    const int64_t channels = conv->c / conv->groups;
    const float *weights = layer->weights + panel->start * conv->r * conv->s * channels;
    vec sums[VECTORS];
    memcpy(sums, layer->bias + panel->start, sizeof sums);
    for (int r = 0; r < conv->r; r++) {
        for (int s = 0; s < conv->s; s++, weights += channels * WIDTH) {
            const float *x = cvd_cpu_window_tap(conv, window, r, s);
            if (x && cvd_conv_is_depthwise(conv)) {
                UNROLL
                for (int64_t i = 0; i < WIDTH; i += LANES)
                    if (i < panel->columns)
                        sums[i / LANES] +=
                            load(weights + i) *
                            load_masked(x + panel->first_filter + i, mask_for(panel->columns - i));
            } else if (x) {
                x += panel->group * channels;
                for (int64_t c = 0; c < channels; c++) {
                    UNROLL
                    for (int64_t i = 0; i < WIDTH; i += LANES)
                        sums[i / LANES] += x[c] * load(weights + c * WIDTH + i);
                }
            }
        }
    }
    memcpy(to, sums, sizeof sums);
}

/* An item is one panel over a strip of pixels; a strip's panels follow each other. */
static void convolve_strips(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const direct *job = context;
    const cvd_cpu_layer *layer = &job->layer;
    const int64_t panels = cvd_panels_count(&job->panels);
    for (int64_t item = first; item < end; item++) {
        const int64_t start = item / panels * STRIP_PIXELS;
        const int64_t count = cvd_min(STRIP_PIXELS, cvd_conv_pixels(&layer->conv) - start);
        const cvd_panel panel = cvd_panel_at(&job->panels, item % panels);
        cvd_cpu_window window = cvd_cpu_window_at(layer, start);
        float sums[STRIP_PIXELS * WIDTH];
        for (int64_t i = 0; i < count; i++, cvd_cpu_window_advance(&layer->conv, &window))
            sum_window(layer, &panel, &window, sums + i * WIDTH);
        const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&layer->out, start, panel.first_filter);
        layer->kernels->scale(sums, WIDTH, count, panel.columns, NULL, NULL, &out);
    }
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    return cvd_cpu_conv_refusal(step);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_panels panels = panels_of(conv);
    const double flops = cvd_step_flops(step) * (double)cvd_panels_columns(&panels) / conv.k;
    const double rate = flops_per_s / (cvd_conv_is_depthwise(&conv) ? 3 : 1);
    out[0] = (cvd_config){.text = "plain",
                          .estimate_s = cvd_cpu_estimate_s(device, flops / rate,
                                                           cvd_step_bytes(step), device->threads)};
    return 1;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    direct *job = state;
    job->layer = cvd_cpu_layer_at(step, 0, binding);
    job->panels = panels_of(job->layer.conv);
    return cvd_panels_pack(&job->layer, &step->nodes[0], &job->panels, binding->weights, err);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const direct *job = state;
    const cvd_conv *conv = &job->layer.conv;
    const int64_t strips = cvd_ceil_div(cvd_conv_pixels(conv), STRIP_PIXELS);
    const int64_t depth = (int64_t)conv->r * conv->s * (conv->c / conv->groups);
    cvd_cpu_loop(stream, strips * cvd_panels_count(&job->panels), STRIP_PIXELS * depth * VECTORS,
                 convolve_strips, job);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_direct = {
    .name = "direct",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .is_baseline = true,
    .in_place = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(direct),
    .bind = bind,
    .run = run,
    .offer = cvd_offer_conv_activation,
};
