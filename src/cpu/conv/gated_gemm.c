/* Squeeze-and-excite's product, of each channel with its image's gate, and the 1x1 that reads it. A
 * thread scales a block of pixels into its workspace and multiplies them from there. */
#include "cpu/conv/gemm.h"

#include "graph/activation.h"

#include <string.h>

static const int block_pixel_choices[] = {48, 196};

enum { MOST_CHANNELS = 4096 };

typedef struct {
    cvd_gemm gemm;
    const float *x, *gates;
    int64_t x_pitch, gates_pitch;
    int64_t blocks; /* per image */
    int64_t pitch, slot_floats;
    float *workspace;
} gated;

/* A multiplication by gates, and the convolution that is its only reader. */
static void offer(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *conv = cvd_group_add_conv(&group, graph, last);
    const cvd_layer *map =
        conv ? cvd_group_add_producer(&group, graph, conv->inputs[0], CVD_OP_MAP) : NULL;
    if (map && cvd_operation_gates(&map->operation) >= 0)
        cvd_offer(out, &group);
}

/* For a step that matches: whether it is a plain GEMM of the whole gated tensor. */
static bool is_plain_gemm(const cvd_step *step)
{
    const cvd_node *map = &step->nodes[0];
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[1]);
    const int64_t *x = cvd_node_input(step, map, 1 - cvd_operation_gates(&map->operation))->dims;
    return conv.groups == 1 && cvd_conv_is_pointwise(&conv) &&
           cvd_cpu_conv_end(step, 1) == step->node_count &&
           memcmp(x, cvd_node_output(step, map)->dims, CVD_VIEW_RANK * sizeof *x) == 0 &&
           (map->operation.map.nest.per_image || conv.n == 1);
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    if (!cvd_step_matches(step, offer) || !is_plain_gemm(step))
        return "is for a product with a gate per channel, and a 1x1 after it";
    if (cvd_node_output(step, &step->nodes[0])->dims[CVD_C] > MOST_CHANNELS)
        return "takes up to 4,096 channels";
    return cvd_cpu_precision_refusal(step);
}

static int64_t slot_floats(const cvd_conv *conv, int64_t blocks)
{
    return cvd_ceil_div((int64_t)conv->p * conv->q, blocks) * cvd_round_up(conv->c, CVD_MAX_LANES);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[1]);
    const int64_t area = (int64_t)conv.p * conv.q;
    const double arithmetic_s =
        (double)(conv.n * area) * cvd_gemm_pointwise_pixel_s(&conv, cvd_cpu_kernels(device));
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (size_t i = 0; i < CVD_COUNT(block_pixel_choices); i++) {
        const int64_t unit = cvd_ceil_div(device->threads, conv.n);
        const int64_t blocks =
            cvd_min(cvd_round_up(cvd_ceil_div(area, block_pixel_choices[i]), unit), area);
        const double reread = (double)(conv.n * blocks) * conv.c * conv.k * sizeof(float);
        cvd_config config = {
            .numbers = {(int)blocks},
            .workspace_bytes =
                (size_t)(slot_floats(&conv, blocks) * device->threads) * sizeof(float),
            .estimate_s = cvd_cpu_estimate_s(
                device, arithmetic_s, cvd_step_bytes(step) + reread / CVD_GEMM_REREAD_ADVANTAGE,
                conv.n * blocks)};
        cvd_config_print(&config, "blocks=%d", (int)blocks);
        cvd_config_append(&list, &config);
    }
    return list.count;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    gated *g = state;
    const cvd_node *map = &step->nodes[0];
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[1]);
    const int gates = cvd_operation_gates(&map->operation) == 1;
    *g = (gated){.x = binding->d_values[map->inputs[1 - gates]],
                 .gates = binding->d_values[map->inputs[gates]],
                 .x_pitch = cvd_node_input(step, map, 1 - gates)->strides[CVD_W],
                 .gates_pitch = cvd_node_input(step, map, gates)->strides[CVD_N],
                 .blocks = config->numbers[0],
                 .pitch = cvd_round_up(conv.c, CVD_MAX_LANES),
                 .slot_floats = slot_floats(&conv, config->numbers[0]),
                 .workspace = binding->d_workspace};
    return cvd_gemm_bind_pointwise(&g->gemm, step, 1, binding, err);
}

static void run_blocks(const void *context, int64_t first, int64_t end, int slot)
{
    const gated *g = context;
    const cvd_cpu_layer *layer = &g->gemm.layer;
    const int64_t area = (int64_t)layer->conv.p * layer->conv.q;
    float *scaled = g->workspace + slot * g->slot_floats;
    for (int64_t item = first; item < end; item++) {
        const int64_t image = item / g->blocks, block = item % g->blocks;
        const int64_t start = cvd_cpu_share(area, g->blocks, block), pixel = image * area + start;
        const int64_t pixels = cvd_cpu_share(area, g->blocks, block + 1) - start;
        layer->kernels->map(&(cvd_map_rows){.function = {.kind = CVD_FN_MUL},
                                            .least = -INFINITY,
                                            .rows = pixels,
                                            .columns = layer->conv.c,
                                            .x = g->x + pixel * g->x_pitch,
                                            .y = g->gates + image * g->gates_pitch,
                                            .out = scaled,
                                            .x_pitch = g->x_pitch,
                                            .out_pitch = g->pitch});
        const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&layer->out, pixel, 0);
        cvd_gemm_pointwise(&g->gemm, scaled, g->pitch, pixels, &out);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const gated *g = state;
    const cvd_conv *conv = &g->gemm.layer.conv;
    cvd_cpu_loop(stream, conv->n * g->blocks, g->slot_floats * (1 + conv->k / CVD_MAX_LANES),
                 run_blocks, g);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_gated_gemm = {
    .name = "gated_gemm",
    .revision = 1,
    .ops = 1U << CVD_OP_MAP,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(gated),
    .bind = bind,
    .run = run,
    .offer = offer,
};
