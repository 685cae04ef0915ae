/* Depthwise convolution, and grouped convolution whose groups are narrower than a vector. */
#include "cpu/conv/depthwise.h"

#include "backend/weights.h"
#include "base/arith.h"

enum { CACHED_FLOATS = 1 << 17 /* an input this small is taken to be in L2 */ };

double cvd_sliding_pixel_s(const cvd_conv *conv, const cvd_kernels *kernels)
{
    const double efficiency = 0.5, output_terms = 4;
    const int group = conv->c / conv->groups;
    return 2 * (double)cvd_round_up(conv->c, kernels->lanes) *
           ((double)conv->r * conv->s * group + output_terms) / (efficiency * kernels->flops_per_s);
}

static void pack(void *packed, const float *source, const void *context)
{
    const cvd_cpu_layer *layer = context;
    const cvd_conv *conv = &layer->conv;
    const int64_t lanes = layer->kernels->lanes, group = conv->c / conv->groups;
    for (int64_t k = 0; k < conv->k; k++) {
        float *to = (float *)packed + k / lanes * lanes * conv->r * group * conv->s + k % lanes;
        for (int64_t member = 0; member < group; member++)
            for (int64_t r = 0; r < conv->r; r++)
                for (int64_t s = 0; s < conv->s; s++)
                    to[((r * group + member) * conv->s + s) * lanes] = *source++;
    }
}

cvd_status cvd_sliding_pack(cvd_cpu_layer *layer, const cvd_node *node, cvd_weight_pool *pool,
                            cvd_error *err)
{
    const cvd_conv *conv = &layer->conv;
    const int64_t filters = cvd_round_up(conv->k, layer->kernels->lanes);
    const int64_t floats = filters * (conv->c / conv->groups) * conv->r * conv->s;
    const cvd_packing packing =
        cvd_packing_make(node->weights, (size_t)floats * sizeof(float), pack, layer,
                         "%d sliding lanes", layer->kernels->lanes);
    const void *packed = NULL;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &packed, err));
    layer->weights = packed;
    return cvd_weight_pool_floats(pool, node->bias, (size_t)conv->k, (size_t)filters, &layer->bias,
                                  err);
}

/* Works out channels [first_channel, first_channel + channels) of those lines. */
static void slide_lines(const cvd_cpu_layer *layer, int64_t first, int64_t count,
                        int64_t first_channel, int64_t channels, const cvd_cpu_epilogue *out)
{
    const cvd_conv *conv = &layer->conv;
    const int group = conv->c / conv->groups;
    const bool is_large = (int64_t)conv->n * conv->h * conv->w * conv->x_pitch > CACHED_FLOATS;
    cvd_cpu_depthwise_args slide = {
        .height = conv->h,
        .width = conv->w,
        .pitch = conv->x_pitch,
        .channels = channels,
        .left = -conv->pad_left,
        .outputs = conv->q,
        .r = conv->r,
        .s = conv->s,
        .stride = conv->stride_w,
        .dilation_h = conv->dilation_h,
        .dilation_w = conv->dilation_w,
        .group = group,
        .fresh_lines = is_large && conv->stride_h <= 2 && conv->stride_w <= 2 ? conv->stride_h : 0,
        .weights = layer->weights + first_channel * group * conv->r * conv->s,
        .bias = layer->bias + first_channel};
    for (int64_t i = 0; i < count; i++) {
        const cvd_cpu_window window = cvd_cpu_window_at(layer, (first + i) * conv->q);
        slide.image = window.image + first_channel;
        slide.top = window.top;
        slide.out = cvd_cpu_epilogue_at(out, i * conv->q, first_channel);
        layer->kernels->depthwise(&slide);
    }
}

void cvd_sliding_lines(const cvd_cpu_layer *layer, int64_t first, int64_t count,
                       const cvd_cpu_epilogue *out)
{
    slide_lines(layer, first, count, 0, layer->conv.c, out);
}

/* The meaning of a configuration's numbers. */
enum { SLAB, LINE_BLOCKS };

enum { BLOCK_LINES = 14, BLOCKS_PER_THREAD = 4 };

/* An item is a slab of channels over a block of lines. A narrow slab keeps its weights and the
 * lines under its window in L1, while a wide one reads memory in order. */
typedef struct {
    cvd_cpu_layer layer;
    int64_t slab, line_blocks;
} sliding;

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    const int64_t lines = (int64_t)conv.n * conv.p, most_slabs[] = {conv.c, 256, 64};
    const double arithmetic_s = (double)(lines * conv.q) * cvd_sliding_pixel_s(&conv, kernels);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (size_t i = 0; i < CVD_COUNT(most_slabs); i++) {
        const int64_t slabs = cvd_ceil_div(conv.c, most_slabs[i]);
        const int64_t slab = cvd_round_up(cvd_ceil_div(conv.c, slabs), CVD_MAX_LANES);
        const int64_t wanted = cvd_ceil_div((int64_t)device->threads * BLOCKS_PER_THREAD, slabs);
        const int64_t blocks = cvd_min(cvd_max(cvd_ceil_div(lines, BLOCK_LINES), wanted), lines);
        cvd_config config = {.numbers = {[SLAB] = (int)slab, [LINE_BLOCKS] = (int)blocks},
                             .estimate_s = cvd_cpu_estimate_s(
                                 device, arithmetic_s, cvd_step_bytes(step), blocks * slabs)};
        cvd_config_print(&config, "blocks=%d slab=%d", (int)blocks, (int)slab);
        cvd_config_append(&list, &config);
    }
    return list.count;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    sliding *job = state;
    *job = (sliding){cvd_cpu_layer_at(step, 0, binding), config->numbers[SLAB],
                     config->numbers[LINE_BLOCKS]};
    return cvd_sliding_pack(&job->layer, &step->nodes[0], binding->weights, err);
}

static void slide_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const sliding *job = context;
    const cvd_conv *conv = &job->layer.conv;
    const int64_t slabs = cvd_ceil_div(conv->c, job->slab), lines = (int64_t)conv->n * conv->p;
    for (int64_t item = first; item < end; item++) {
        const int64_t block = item / slabs, channel = item % slabs * job->slab;
        const int64_t line = cvd_cpu_share(lines, job->line_blocks, block);
        const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&job->layer.out, line * conv->q, 0);
        slide_lines(&job->layer, line, cvd_cpu_share(lines, job->line_blocks, block + 1) - line,
                    channel, cvd_min(job->slab, conv->c - channel), &out);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const sliding *job = state;
    const cvd_conv *conv = &job->layer.conv;
    const int64_t terms = (int64_t)conv->r * conv->s * (conv->c / conv->groups);
    cvd_cpu_loop(stream, job->line_blocks * cvd_ceil_div(conv->c, job->slab),
                 cvd_conv_pixels(conv) / job->line_blocks * job->slab * (1 + terms / 8),
                 slide_items, job);
    return CVD_OK;
}

static const char *depthwise_refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return cvd_conv_is_depthwise(&conv) ? cvd_cpu_conv_refusal(step)
                                        : "needs one filter per channel";
}

static const char *grouped_refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const int group = conv.c / conv.groups;
    if (conv.groups == 1 || group == 1 || conv.k != conv.c ||
        cvd_cpu_kernels(device)->lanes % group != 0)
        return "needs groups that divide a vector, with as many filters as channels";
    return cvd_cpu_conv_refusal(step);
}

#define SLIDING(algorithm)                                                                         \
    {                                                                                              \
        .name = #algorithm, .revision = 1, .ops = 1U << CVD_OP_CONV, .in_place = true,             \
        .refusal = algorithm##_refusal, .configs = configs, .state_bytes = sizeof(sliding),        \
        .bind = bind, .run = run, .offer = cvd_offer_conv_activation,                              \
    }

const cvd_algorithm cvd_cpu_depthwise = SLIDING(depthwise), cvd_cpu_grouped = SLIDING(grouped);
