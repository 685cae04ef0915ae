/* A depthwise convolution with the 1x1 that expands its input, the 1x1 that projects its output, or
 * both. A thread walks down a band of one image a few lines at a time and keeps what passes between
 * the layers in its own workspace, so those wide tensors never leave the cache. */
#include "cpu/conv/depthwise.h"
#include "cpu/conv/gemm.h"

#include <string.h>

/* The meaning of a configuration's numbers: bands per image, and output lines at a time. */
enum { BANDS, LINES };

enum {
    ABSENT = -1,
    MOST_SLOT_BYTES = 4 << 20,
    MOST_EXPANDED_CHANNELS = 128, /* before expanding; beyond, the weights outgrow the tensors */
};

/* The step's nodes. */
typedef struct {
    int expand, depthwise, project;
} chain;

typedef struct {
    chain nodes;
    cvd_gemm expand, project;
    cvd_cpu_layer depthwise;
    int64_t bands, lines;
    int64_t pitch, expanded_floats,
        slot_floats; /* a slot holds expanded lines, then filtered ones */
    float *workspace;
} separable;

/* Its depthwise node is absent unless this algorithm can run the step. */
static chain find_chain(const cvd_step *step)
{
    const chain none = {ABSENT, ABSENT, ABSENT};
    chain found = none;
    if (!cvd_step_matches(step, cvd_offer_separable))
        return none;
    for (int i = 0, next; i < step->node_count; i = next) {
        const cvd_node *node = &step->nodes[i];
        next = cvd_cpu_conv_end(step, i);
        /* An activation that no epilogue took is left over, and only the last adds a residual. */
        if (node->operation.op != CVD_OP_CONV || (node->input_count > 1 && next < step->node_count))
            return none;
        const cvd_conv conv = cvd_node_conv(step, node);
        if (conv.groups == 1 && cvd_conv_is_pointwise(&conv))
            *(found.depthwise == ABSENT ? &found.expand : &found.project) = i;
        else if (found.depthwise == ABSENT && cvd_conv_is_depthwise(&conv))
            found.depthwise = i;
        else
            return none;
    }
    return found;
}

/* The lines under the windows of that many lines of output, with any padding. */
static int64_t lines_under(const cvd_conv *conv, int64_t output_lines)
{
    return (output_lines - 1) * conv->stride_h + (int64_t)(conv->r - 1) * conv->dilation_h + 1;
}

static int64_t input_lines(const cvd_conv *conv, int64_t output_lines)
{
    return cvd_min(lines_under(conv, output_lines), conv->h);
}

/* All but the layers and the workspace. */
static separable lay_out(const cvd_step *step, int64_t bands, int64_t lines)
{
    separable s = {.nodes = find_chain(step), .bands = bands, .lines = lines};
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[s.nodes.depthwise]);
    s.pitch = cvd_round_up(conv.c, CVD_MAX_LANES);
    s.expanded_floats = s.nodes.expand == ABSENT ? 0 : input_lines(&conv, lines) * conv.w * s.pitch;
    s.slot_floats = s.expanded_floats + (s.nodes.project == ABSENT ? 0 : lines * conv.q * s.pitch);
    return s;
}

static bool fits(const separable *s)
{
    return s->slot_floats <= MOST_SLOT_BYTES / (int64_t)sizeof(float);
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const chain nodes = find_chain(step);
    if (nodes.depthwise == ABSENT)
        return "is for a depthwise convolution with a 1x1 before or after it";
    if (nodes.expand != ABSENT &&
        cvd_node_input(step, &step->nodes[0], 0)->dims[CVD_C] > MOST_EXPANDED_CHANNELS)
        return "expands up to 128 channels";
    const separable least = lay_out(step, 1, 1);
    if (!fits(&least))
        return "a line needs over 4 MiB of workspace";
    return cvd_cpu_precision_refusal(step);
}

static double estimate_s(const cvd_step *step, const cvd_device *device, const separable *s)
{
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[s->nodes.depthwise]);
    const int64_t band_lines = cvd_ceil_div(conv.p, s->bands);
    double band_s = (double)(band_lines * conv.q) * cvd_sliding_pixel_s(&conv, kernels);
    double weights = 0;
    for (int side = 0; side < 2; side++) {
        const int node = side ? s->nodes.project : s->nodes.expand;
        if (node == ABSENT)
            continue;
        const cvd_conv product = cvd_node_conv(step, &step->nodes[node]);
        const int64_t lines = side ? band_lines : input_lines(&conv, band_lines);
        band_s += (double)(lines * product.q) * cvd_gemm_pointwise_pixel_s(&product, kernels);
        weights += (double)product.c * product.k;
    }
    const int64_t items = conv.n * s->bands;
    const double rounds = (double)(items * cvd_ceil_div(band_lines, s->lines));
    return cvd_cpu_estimate_s(
        device, band_s * (double)items,
        cvd_step_bytes(step) + rounds * weights * sizeof(float) / CVD_GEMM_REREAD_ADVANTAGE, items);
}

/* Each band expands its first lines again, so there are just one or two for each thread. */
static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    static const int pixel_choices[] = {1, 96, 192};
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[find_chain(step).depthwise]);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int64_t per_thread = 1; per_thread <= 2; per_thread++) {
        const int64_t bands = cvd_min(cvd_ceil_div(per_thread * device->threads, conv.n), conv.p);
        for (size_t i = 0; i < CVD_COUNT(pixel_choices); i++) {
            const int64_t lines =
                cvd_min(cvd_ceil_div(pixel_choices[i], conv.q), cvd_ceil_div(conv.p, bands));
            const separable s = lay_out(step, bands, lines);
            cvd_config config = {.numbers = {[BANDS] = (int)bands, [LINES] = (int)lines},
                                 .workspace_bytes =
                                     (size_t)(s.slot_floats * device->threads) * sizeof(float),
                                 .estimate_s = estimate_s(step, device, &s)};
            cvd_config_print(&config, "bands=%d lines=%d", (int)bands, (int)lines);
            if (fits(&s))
                cvd_config_append(&list, &config);
        }
    }
    return list.count;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    separable *s = state;
    *s = lay_out(step, config->numbers[BANDS], config->numbers[LINES]);
    s->workspace = binding->d_workspace;
    if (s->nodes.expand != ABSENT)
        CVD_TRY(cvd_gemm_bind_pointwise(&s->expand, step, s->nodes.expand, binding, err));
    if (s->nodes.project != ABSENT)
        CVD_TRY(cvd_gemm_bind_pointwise(&s->project, step, s->nodes.project, binding, err));
    s->depthwise = cvd_cpu_layer_at(step, s->nodes.depthwise, binding);
    return cvd_sliding_pack(&s->depthwise, &step->nodes[s->nodes.depthwise], binding->weights, err);
}

/* Lines [first, end) of an image. */
typedef struct {
    int64_t first, end;
} span;

/* Makes the slot hold the wanted lines, keeping those that it has. */
static void expand_lines(const separable *s, int64_t image, span held, span wanted, float *slot)
{
    const cvd_cpu_layer *layer = &s->expand.layer;
    const int64_t width = layer->conv.w, line_floats = width * s->pitch;
    const int64_t kept = cvd_max(held.end - wanted.first, 0), first = wanted.first + kept;
    if (kept > 0)
        memmove(slot, slot + (wanted.first - held.first) * line_floats,
                (size_t)(kept * line_floats) * sizeof *slot);
    cvd_cpu_epilogue out = layer->out;
    out.y = slot + kept * line_floats;
    out.y_pitch = s->pitch;
    cvd_gemm_pointwise(&s->expand,
                       layer->x + (image * layer->conv.h + first) * width * layer->conv.x_pitch,
                       layer->conv.x_pitch, (wanted.end - first) * width, &out);
}

static void run_band(const separable *s, int64_t image, span band, float *slot)
{
    const cvd_conv *conv = &s->depthwise.conv;
    span held = {0, 0};
    for (int64_t line = band.first; line < band.end; line += s->lines) {
        const int64_t count = cvd_min(s->lines, band.end - line);
        const int64_t pixel = (image * conv->p + line) * conv->q;
        cvd_cpu_layer middle = s->depthwise;
        int64_t first_line = image * conv->p + line;
        if (s->nodes.expand != ABSENT) { /* the slot's lines stand in for the whole image */
            const int64_t top = line * conv->stride_h - conv->pad_top;
            const int64_t bottom = top + lines_under(conv, count);
            const span wanted = {cvd_min(cvd_max(top, 0), conv->h),
                                 cvd_min(cvd_max(bottom, 0), conv->h)};
            expand_lines(s, image, held, wanted, slot);
            held = wanted;
            middle.x = slot;
            middle.conv.n = 1;
            middle.conv.x_pitch = (int)s->pitch;
            middle.conv.h = (int)(held.end - held.first);
            middle.conv.pad_top = (int)(held.first - top);
            first_line = 0;
        }
        if (s->nodes.project == ABSENT) {
            const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&middle.out, pixel, 0);
            cvd_sliding_lines(&middle, first_line, count, &out);
        } else {
            const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&s->project.layer.out, pixel, 0);
            middle.out.y = slot + s->expanded_floats;
            middle.out.y_pitch = s->pitch;
            cvd_sliding_lines(&middle, first_line, count, &middle.out);
            cvd_gemm_pointwise(&s->project, middle.out.y, s->pitch, count * conv->q, &out);
        }
    }
}

static void run_bands(const void *context, int64_t first, int64_t end, int slot)
{
    const separable *s = context;
    const int64_t lines = s->depthwise.conv.p;
    for (int64_t item = first; item < end; item++) {
        const int64_t band = item % s->bands;
        run_band(
            s, item / s->bands,
            (span){cvd_cpu_share(lines, s->bands, band), cvd_cpu_share(lines, s->bands, band + 1)},
            s->workspace + slot * s->slot_floats);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const separable *s = state;
    const cvd_conv *conv = &s->depthwise.conv;
    cvd_cpu_loop(stream, conv->n * s->bands, 4 * (conv->p / s->bands) * conv->q * s->pitch,
                 run_bands, s);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_separable = {
    .name = "separable",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(separable),
    .bind = bind,
    .run = run,
    .offer = cvd_offer_separable,
};
