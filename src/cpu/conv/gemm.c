#include "cpu/conv/gemm.h"

/* The meaning of a configuration's numbers. */
enum { WIDTH, PIXEL_BLOCKS, FILTER_BLOCKS, PASS_TERMS };

enum {
    MAX_SLOT_BYTES = 4 << 20, /* the workspace of one thread */
    BLOCKS_PER_THREAD = 4,    /* so that a thread that is held up costs little */
    /* The weights of one pass over a block. Those of the next are prefetched meanwhile, and both
     * must fit L2 beside the block; the shorter stays in L1. */
    LONG_PASS_BYTES = 128 << 10,
    SHORT_PASS_BYTES = 24 << 10
};

/* Blocks of few pixels write their output in order but read all weights again; blocks of many
 * suit layers whose weights outgrow the caches. */
static const int block_pixel_choices[] = {24, 96, 240, 480};
enum { SHORT_PASS_CHOICE = 2 /* the one that comes with both lengths of pass */ };

/* In terms of the kernel's loop: starting and ending a tile, and moving on to another piece. */
static const double tile_terms = 6, piece_terms = 1;

static int64_t pixel_scratch_bytes(const cvd_gemm_source *source)
{
    return source->pieces * (int64_t)sizeof(float *) +
           source->scratch_floats * (int64_t)sizeof(float);
}

const char *cvd_gemm_refusal(const cvd_step *step, cvd_gemm_sourcing *sourcing)
{
    const char *why = cvd_cpu_conv_refusal(step);
    if (why)
        return why;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_gemm_source source = sourcing(&conv);
    return pixel_scratch_bytes(&source) > MAX_SLOT_BYTES ? "a window needs over 4 MiB of workspace"
                                                         : NULL;
}

typedef struct {
    const cvd_step *step;
    const cvd_device *device;
    const cvd_gemm_source *source;
    cvd_conv conv;
    int64_t depth;
} problem;

static double estimate_s(const problem *p, const cvd_panels *panels, const int *numbers)
{
    const cvd_kernels *kernels = cvd_cpu_kernels(p->device);
    const int64_t pixels = cvd_conv_pixels(&p->conv);
    const double columns = (double)cvd_panels_columns(panels), depth = (double)p->depth;
    const double terms = depth + tile_terms * ceil(depth / numbers[PASS_TERMS]) +
                         piece_terms * (double)p->source->pieces;
    const double rate =
        kernels->flops_per_s *
        cvd_panels_efficiency(panels, kernels, cvd_ceil_div(pixels, numbers[PIXEL_BLOCKS]));
    const double gather_s = (double)pixels * numbers[FILTER_BLOCKS] * p->source->pixel_s;
    const double reread = sizeof(float) * (columns * depth * (numbers[PIXEL_BLOCKS] - 1) +
                                           (double)pixels * p->conv.c * numbers[FILTER_BLOCKS]);
    return cvd_cpu_estimate_s(p->device, 2 * (double)pixels * columns * terms / rate + gather_s,
                              cvd_step_bytes(p->step) + reread / CVD_GEMM_REREAD_ADVANTAGE,
                              (int64_t)numbers[PIXEL_BLOCKS] * numbers[FILTER_BLOCKS]);
}

static int64_t filter_blocks_of(const problem *p, const cvd_panels *panels, int64_t pixel_blocks)
{
    const int64_t threads = p->device->threads;
    const int64_t wanted =
        threads > 1 ? cvd_ceil_div(threads * BLOCKS_PER_THREAD, pixel_blocks) : 1;
    return cvd_min(wanted, cvd_panels_count(panels));
}

/* Up to twice as many as asked for, if that keeps more of the threads busy to the end. */
static int64_t pixel_blocks_of(const problem *p, const cvd_panels *panels, int64_t block_pixels)
{
    const int64_t pixels = cvd_conv_pixels(&p->conv);
    const int64_t least = cvd_ceil_div(
        pixels, cvd_min(block_pixels, MAX_SLOT_BYTES / pixel_scratch_bytes(p->source)));
    const double enough = 0.97;
    int64_t best = least;
    double best_use = 0;
    for (int64_t blocks = least; blocks <= cvd_min(2 * least, pixels) && best_use < enough;
         blocks++) {
        const int64_t items = blocks * filter_blocks_of(p, panels, blocks);
        const double use = (double)items / (double)cvd_round_up(items, p->device->threads);
        best = use > best_use ? blocks : best;
        best_use = fmax(best_use, use);
    }
    return best;
}

/* "blocks=14x2 panel=64 pass=512": the threads' items as pixels x filters, the filters of one
 * microkernel call, and the terms that are summed while their weights are in the cache. */
static cvd_config make_config(const problem *p, int64_t block_pixels, int64_t most_width,
                              int64_t pass_bytes)
{
    const cvd_panels panels =
        cvd_panels_make(&p->conv, cvd_cpu_kernels(p->device)->lanes, most_width);
    const int64_t threads = p->device->threads;
    const int64_t pixel_blocks = pixel_blocks_of(p, &panels, block_pixels);
    const int64_t filter_blocks = filter_blocks_of(p, &panels, pixel_blocks);
    const int64_t pass_terms =
        cvd_min(pass_bytes / panels.width / (int64_t)sizeof(float), p->depth);
    const int64_t most_pixels = cvd_ceil_div(cvd_conv_pixels(&p->conv), pixel_blocks);
    const int64_t slot_bytes =
        cvd_round_up(most_pixels * pixel_scratch_bytes(p->source), CVD_ALIGNMENT);

    cvd_config config = {.numbers = {[WIDTH] = (int)panels.width,
                                     [PIXEL_BLOCKS] = (int)pixel_blocks,
                                     [FILTER_BLOCKS] = (int)filter_blocks,
                                     [PASS_TERMS] = (int)pass_terms},
                         .workspace_bytes = (size_t)(slot_bytes * threads)};
    cvd_config_print(&config, "blocks=%dx%d panel=%d pass=%d", (int)pixel_blocks,
                     (int)filter_blocks, (int)panels.width, (int)pass_terms);
    config.estimate_s = estimate_s(p, &panels, config.numbers);
    return config;
}

/* Narrower panels come in where the widest leave too few blocks for the threads. */
size_t cvd_gemm_configs(const cvd_step *step, const cvd_device *device, cvd_gemm_sourcing *sourcing,
                        cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_gemm_source source = sourcing(&conv);
    const problem p = {step, device, &source, conv, cvd_conv_taps(&conv) * (conv.c / conv.groups)};
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (size_t i = 0; i < CVD_COUNT(block_pixel_choices); i++) {
        const int pixels = block_pixel_choices[i];
        for (int width = kernels->panel; width >= kernels->lanes; width /= 2) {
            const cvd_config config = make_config(&p, pixels, width, LONG_PASS_BYTES);
            cvd_config_append(&list, &config);
            if (width == kernels->panel && i == SHORT_PASS_CHOICE) {
                const cvd_config shorter = make_config(&p, pixels, width, SHORT_PASS_BYTES);
                cvd_config_append(&list, &shorter);
            }
            if ((int64_t)config.numbers[PIXEL_BLOCKS] * config.numbers[FILTER_BLOCKS] >=
                device->threads)
                break;
        }
    }
    return list.count;
}

static cvd_status bind_gemm(cvd_gemm *gemm, const cvd_step *step, int index, int64_t most_width,
                            int64_t terms, const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[index];
    const cvd_conv *conv = &gemm->layer.conv;
    const int64_t pieces = gemm->source.pieces;
    gemm->layer = cvd_cpu_layer_at(step, index, binding);
    gemm->panels = cvd_panels_make(conv, gemm->layer.kernels->lanes, most_width);
    gemm->piece_floats = cvd_conv_taps(conv) * (conv->c / conv->groups) / pieces;
    gemm->pass_floats = cvd_ceil_div(gemm->piece_floats, cvd_ceil_div(gemm->piece_floats, terms));
    gemm->pass_pieces =
        cvd_ceil_div(pieces, cvd_ceil_div(pieces, cvd_max(terms / gemm->piece_floats, 1)));
    CVD_TRY(cvd_panels_zeros(&gemm->layer, node, gemm->piece_floats * conv->groups,
                             binding->weights, &gemm->zeros, err));
    return cvd_panels_pack(&gemm->layer, node, &gemm->panels, binding->weights, err);
}

cvd_status cvd_gemm_bind(cvd_gemm *gemm, const cvd_step *step, const cvd_config *config,
                         const cvd_binding *binding, cvd_gemm_sourcing *sourcing, cvd_error *err)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    gemm->source = sourcing(&conv);
    gemm->pixel_blocks = config->numbers[PIXEL_BLOCKS];
    gemm->filter_blocks = config->numbers[FILTER_BLOCKS];
    gemm->workspace = binding->d_workspace;
    gemm->slot_bytes = config->workspace_bytes / (size_t)binding->stream->device->threads;
    return bind_gemm(gemm, step, 0, config->numbers[WIDTH], config->numbers[PASS_TERMS], binding,
                     err);
}

void cvd_gemm_copy_taps(const cvd_conv *conv, const cvd_cpu_window *window, int r, float *to)
{
    for (int s = 0; s < conv->s; s++, to += conv->c) {
        const float *x = cvd_cpu_window_tap(conv, window, r, s);
        for (int c = 0; c < conv->c; c++)
            to[c] = x ? x[c] : 0;
    }
}

typedef struct {
    int64_t pixels;
    const float **pieces; /* [pixels][source.pieces] */
    cvd_cpu_epilogue out;
} pixel_block;

static pixel_block gather_block(const cvd_gemm *gemm, int64_t index, int slot)
{
    const cvd_gemm_source *source = &gemm->source;
    const int64_t total = cvd_conv_pixels(&gemm->layer.conv);
    const int64_t first = cvd_cpu_share(total, gemm->pixel_blocks, index);
    const int64_t pixels = cvd_cpu_share(total, gemm->pixel_blocks, index + 1) - first;
    char *memory = gemm->workspace + (size_t)slot * gemm->slot_bytes;
    const float **pieces = (const float **)(memory + gemm->slot_bytes) - pixels * source->pieces;
    source->gather(gemm, first, pixels, (float *)memory, pieces);
    return (pixel_block){pixels, pieces, cvd_cpu_epilogue_at(&gemm->layer.out, first, 0)};
}

/* The first pass adds the bias and the residual, later ones add to the output, and the last one
 * applies the activation. */
static void multiply_panel(const cvd_gemm *gemm, const pixel_block *block, int64_t index)
{
    const cvd_cpu_layer *layer = &gemm->layer;
    const cvd_panel panel = cvd_panel_at(&gemm->panels, index);
    const int64_t pieces = gemm->source.pieces, depth = pieces * gemm->piece_floats;
    const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&block->out, 0, panel.first_filter);
    cvd_cpu_gemm_args product = {.rows = block->pixels,
                                 .columns = panel.columns,
                                 .x_pitch = pieces,
                                 .weights = layer->weights + panel.start * depth,
                                 .bias = layer->bias + panel.start,
                                 .out = out};
    product.out.least = -INFINITY;
    product.out.most = INFINITY;
    product.out.activation.kind = CVD_FN_COPY;
    for (int64_t piece = 0, done = 0; piece < pieces; piece += gemm->pass_pieces) {
        for (int64_t offset = 0; offset < gemm->piece_floats; offset += gemm->pass_floats) {
            product.x = block->pieces + piece;
            product.offset = panel.group * gemm->piece_floats + offset;
            product.pieces = cvd_min(gemm->pass_pieces, pieces - piece);
            product.piece_floats = cvd_min(gemm->pass_floats, gemm->piece_floats - offset);
            const float *next =
                product.weights + product.pieces * product.piece_floats * panel.width;
            product.upcoming = next;
            done += product.pieces * product.piece_floats;
            if (done == depth) {
                product.out.least = out.least;
                product.out.most = out.most;
                product.out.activation = out.activation;
                if (index + 1 == cvd_panels_count(&gemm->panels))
                    product.upcoming = layer->weights;
            }
            layer->kernels->gemm(&product);
            product.weights = next;
            product.bias = gemm->zeros;
            product.out.residual = out.y;
            product.out.residual_pitch = out.y_pitch;
        }
    }
}

static void multiply_blocks(const void *context, int64_t first, int64_t end, int slot)
{
    const cvd_gemm *gemm = context;
    const int64_t panels = cvd_panels_count(&gemm->panels);
    pixel_block block = gather_block(gemm, first / gemm->filter_blocks, slot);
    for (int64_t item = first; item < end; item++) {
        if (item > first && item % gemm->filter_blocks == 0)
            block = gather_block(gemm, item / gemm->filter_blocks, slot);
        const int64_t share = item % gemm->filter_blocks;
        const int64_t end_panel = cvd_cpu_share(panels, gemm->filter_blocks, share + 1);
        for (int64_t p = cvd_cpu_share(panels, gemm->filter_blocks, share); p < end_panel; p++)
            multiply_panel(gemm, &block, p);
    }
}

cvd_status cvd_gemm_run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_gemm *gemm = state;
    const cvd_conv *conv = &gemm->layer.conv;
    const int64_t blocks = gemm->pixel_blocks * gemm->filter_blocks;
    const int64_t outputs = cvd_ceil_div(cvd_conv_pixels(conv) * conv->k, blocks);
    const int64_t depth = gemm->piece_floats * gemm->source.pieces;
    cvd_cpu_loop(stream, blocks, outputs * (1 + depth / gemm->panels.lanes), multiply_blocks, gemm);
    return CVD_OK;
}

double cvd_gemm_pointwise_pixel_s(const cvd_conv *conv, const cvd_kernels *kernels)
{
    const cvd_panels panels = cvd_panels_make(conv, kernels->lanes, kernels->panel);
    return 2 * (double)cvd_panels_columns(&panels) * (conv->c + tile_terms + piece_terms) /
           (kernels->flops_per_s * cvd_panels_efficiency(&panels, kernels, conv->q));
}

cvd_status cvd_gemm_bind_pointwise(cvd_gemm *gemm, const cvd_step *step, int node,
                                   const cvd_binding *binding, cvd_error *err)
{
    const int64_t width = cvd_cpu_kernels(binding->stream->device)->panel;
    gemm->source.pieces = 1;
    return bind_gemm(gemm, step, node, width, LONG_PASS_BYTES / width / (int64_t)sizeof(float),
                     binding, err);
}

void cvd_gemm_pointwise(const cvd_gemm *gemm, const float *x, int64_t pitch, int64_t pixels,
                        const cvd_cpu_epilogue *out)
{
    enum { MOST_PIXELS = 120 };
    const int64_t blocks = cvd_ceil_div(pixels, MOST_PIXELS);
    for (int64_t index = 0; index < blocks; index++) {
        const float *rows[MOST_PIXELS];
        const int64_t first = cvd_cpu_share(pixels, blocks, index);
        const pixel_block block = {cvd_cpu_share(pixels, blocks, index + 1) - first, rows,
                                   cvd_cpu_epilogue_at(out, first, 0)};
        for (int64_t i = 0; i < block.pixels; i++)
            rows[i] = x + (first + i) * pitch;
        for (int64_t panel = 0; panel < cvd_panels_count(&gemm->panels); panel++)
            multiply_panel(gemm, &block, panel);
    }
}
