/* Winograd's minimal filtering for 3x3 filters, in three stages: tiles of input go to their points,
 * each point has a matrix product of its own, and the products come back as tiles of output.
 *
 * In blocks, a thread takes a few tiles through all three within its own cache, and reads all the
 * weights for them. In stages, the threads share out each in turn over all tiles, so that the
 * weights are read once; that suits small maps with many channels.
 *
 * A filter with a depth is transformed plane by plane, and each product sums over those too.
 *
 * F(6,3) runs along the width alone. Along both axes its rounding is five times that of F(4,3), and
 * fails the check that every fp32 candidate must pass. */
#include "backend/volume.h"
#include "cpu/conv/winograd_filters.h"

/* The meaning of a configuration's numbers. 0 blocks means that it runs in stages. */
enum { SHAPE, BLOCKS };

enum {
    LEAST_CHANNELS = 8,
    MOST_CHANNELS = 4096,
    LEAST_OUTPUTS = 16, /* pixels, to repay the larger weights */
    MOST_STAGED_BYTES = 32 << 20,
    MOST_BLOCK_BYTES = 8 << 20,
    MOST_ROWS = 96, /* of one product */
    LINE_FLOATS = 16
};

static const int block_tile_choices[] = {12, 24, 48, MOST_ROWS};

/* Long sums are split into passes, since the output transform magnifies their rounding. */
static const int pass_terms[CVD_TILE_SHAPES] = {
    [CVD_TILE_2X2] = 256, [CVD_TILE_4X4] = 128, [CVD_TILE_4X6] = 32};

/* A buffer holds inputs [point][tile][pitch], then products [panel][point][tile][panel's width]. */
typedef struct {
    cvd_tile_shape shape;
    cvd_panels panels;
    int64_t down, across, tiles; /* tiles along an image's sides, and in the whole batch */
    int64_t blocks, points, terms, pitch;
    int64_t input_stride, product_stride; /* between points */
    int64_t buffer_floats;
} geometry;

typedef struct {
    cvd_cpu_layer layer;
    geometry g;
    const float *zeros;
    float *workspace;
} winograd;

/* An odd number of the cache's lines, so that a tile's points fall into different sets. */
static int64_t odd_lines(int64_t floats)
{
    return (cvd_ceil_div(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
}

static geometry lay_out(const cvd_conv *conv, const cvd_kernels *kernels, cvd_tile_shape shape,
                        int64_t blocks)
{
    geometry g = {.shape = shape,
                  .panels = cvd_panels_make(conv, kernels->lanes, kernels->panel),
                  .down = cvd_ceil_div(conv->p, cvd_tile_height(shape)),
                  .across = cvd_ceil_div(conv->q, cvd_tile_width(shape)),
                  .blocks = blocks,
                  .points = cvd_tile_points(shape),
                  .terms = cvd_winograd_terms(conv, kernels->lanes)};
    g.pitch = cvd_round_up(g.terms, kernels->lanes);
    g.tiles = conv->n * g.down * g.across;
    const int64_t held = blocks ? cvd_ceil_div(g.tiles, blocks) : g.tiles;
    g.input_stride = odd_lines(held * g.pitch);
    g.product_stride = odd_lines(held * g.panels.width);
    g.buffer_floats =
        g.points * (g.input_stride + g.product_stride * (blocks ? 1 : g.panels.per_group));
    return g;
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (conv.r != 3 || conv.s != 3 || conv.stride_h > 1 || conv.stride_w > 1 ||
        conv.dilation_h > 1 || conv.dilation_w > 1 || conv.groups > 1)
        return "needs a 3x3 filter with stride 1, dilation 1 and one group";
    if (conv.c < LEAST_CHANNELS || (int64_t)conv.c * cvd_conv_depth_taps(&conv) > MOST_CHANNELS)
        return "takes 8 to 4,096 channels";
    if ((int64_t)conv.p * conv.q < LEAST_OUTPUTS)
        return "needs 16 pixels of output to repay its transforms";
    return cvd_cpu_conv_refusal(step);
}

static double estimate_s(const cvd_step *step, const cvd_device *device, const geometry *g)
{
    /* In terms of a product's loop: starting and ending a pass, and transforming a point. */
    const double pass_cost = 6, transform_cost = 12;
    const double cache_bytes = 768 << 10, cache_advantage = 4;
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    const double columns = (double)cvd_panels_columns(&g->panels), channels = (double)g->terms;
    const double points = (double)(g->tiles * g->points);
    const double terms = columns * (channels + pass_cost * ceil(channels / pass_terms[g->shape]));
    const int64_t rows = g->blocks ? cvd_ceil_div(g->tiles, g->blocks) : g->tiles;
    const double flops = 2 * points *
                         (terms / cvd_panels_efficiency(&g->panels, kernels, rows) +
                          transform_cost * (channels + columns));
    const double weight_bytes = (double)g->points * channels * columns * sizeof(float);
    /* Transformed tiles move between cores in stages, and spill from the cache in a large block. */
    const double point_trips =
        !g->blocks ? 2 * cache_advantage : (double)g->buffer_floats * sizeof(float) > cache_bytes;
    const double again = weight_bytes * (double)cvd_max(g->blocks - 1, 0) +
                         point_trips * points * (channels + columns) * sizeof(float);
    return cvd_cpu_estimate_s(device, flops / kernels->flops_per_s,
                              cvd_step_bytes(step) + weight_bytes + again / cache_advantage,
                              g->blocks ? g->blocks : g->points * g->panels.per_group);
}

/* "tile=4x4 blocks=6": a thread takes a block of tiles through all three stages in its own cache.
 * With "stages" instead, all threads share each stage. */
static void offer(cvd_config_list *list, const cvd_step *step, const cvd_device *device,
                  const geometry *g)
{
    cvd_config config = {.numbers = {[SHAPE] = (int)g->shape, [BLOCKS] = (int)g->blocks},
                         .workspace_bytes =
                             (size_t)(g->buffer_floats * (g->blocks ? device->threads : 1)) *
                             sizeof(float),
                         .estimate_s = estimate_s(step, device, g)};
    cvd_config_print(&config, g->blocks ? "tile=%dx%d blocks=%d" : "tile=%dx%d stages",
                     cvd_tile_height(g->shape), cvd_tile_width(g->shape), (int)g->blocks);
    cvd_config_append(list, &config);
}

/* Those that the cost model puts far behind are not worth a race, except the best of each shape. */
static size_t keep_promising(cvd_config *configs, size_t count)
{
    const double margin = 1.35;
    double best_s = INFINITY, shape_best_s[CVD_TILE_SHAPES] = {INFINITY, INFINITY, INFINITY};
    for (size_t i = 0; i < count; i++) {
        double *own_s = &shape_best_s[configs[i].numbers[SHAPE]];
        *own_s = fmin(*own_s, configs[i].estimate_s);
        best_s = fmin(best_s, *own_s);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (configs[i].estimate_s <= fmax(margin * best_s, shape_best_s[configs[i].numbers[SHAPE]]))
            configs[kept++] = configs[i];
    return kept;
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (cvd_tile_shape shape = 0; shape < CVD_TILE_SHAPES; shape++) {
        const geometry staged = lay_out(&conv, kernels, shape, 0);
        if (staged.buffer_floats <= MOST_STAGED_BYTES / (int64_t)sizeof(float))
            offer(&list, step, device, &staged);
        for (size_t i = 0; i < CVD_COUNT(block_tile_choices); i++) {
            const int64_t blocks =
                cvd_round_up(cvd_ceil_div(staged.tiles, block_tile_choices[i]), device->threads);
            const geometry g = lay_out(&conv, kernels, shape, cvd_min(blocks, staged.tiles));
            if (g.buffer_floats <= MOST_BLOCK_BYTES / (int64_t)sizeof(float))
                offer(&list, step, device, &g);
        }
    }
    return keep_promising(out, list.count);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    winograd *w = state;
    const cvd_node *node = &step->nodes[0];
    w->layer = cvd_cpu_layer_at(step, 0, binding);
    w->g = lay_out(&w->layer.conv, w->layer.kernels, (cvd_tile_shape)config->numbers[SHAPE],
                   config->numbers[BLOCKS]);
    w->workspace = binding->d_workspace;
    CVD_TRY(cvd_panels_zeros(&w->layer, node, w->layer.conv.c, binding->weights, &w->zeros, err));
    return cvd_winograd_pack(&w->layer, node, w->g.shape, &w->g.panels, binding->weights, err);
}

typedef struct {
    int64_t n, p, q; /* its first output */
} tile_place;

static tile_place place_of(const geometry *g, int64_t tile)
{
    const int64_t line = tile / g->across;
    return (tile_place){line / g->down, line % g->down * cvd_tile_height(g->shape),
                        tile % g->across * cvd_tile_width(g->shape)};
}

static void plane_to_points(const winograd *w, tile_place at, int64_t plane, float *to)
{
    const cvd_conv conv = w->layer.conv;
    const cvd_cpu_window window = {.image = w->layer.x + plane * conv.h * conv.w * conv.x_pitch,
                                   .top = at.p - conv.pad_top,
                                   .left = at.q - conv.pad_left};
    const int height = cvd_tile_height(w->g.shape) + 2, width = cvd_tile_width(w->g.shape) + 2;
    const float *pixels[CVD_MAX_TILE_POINTS], **next = pixels;
    for (int r = 0; r < height; r++) {
        for (int s = 0; s < width; s++) {
            const float *x = cvd_cpu_window_tap(&conv, &window, r, s);
            *next++ = x ? x : w->zeros;
        }
    }
    w->layer.kernels->winograd_input(w->g.shape, pixels, conv.c, to, w->g.input_stride);
}

static void tile_to_points(const winograd *w, int64_t tile, float *to)
{
    const cvd_conv *conv = &w->layer.conv;
    const tile_place at = place_of(&w->g, tile);
    const cvd_tap_run planes =
        conv->t ? cvd_planes_inside(conv, (int)at.n) : (cvd_tap_run){0, 1, (int)at.n};
    const tile_place outside = {.p = conv->pad_top + conv->h}; /* where a tile is all padding */
    const int count = cvd_conv_depth_taps(conv);
    for (int i = -planes.first; i < count - planes.first; i++, to += w->g.pitch / count) {
        const bool inside = i >= 0 && i < planes.count;
        plane_to_points(w, inside ? at : outside, inside ? planes.at + i * conv->dilation_d : 0,
                        to);
    }
}

/* `rows` point at the first point's inputs, and `to` at its products. */
static void multiply_point(const winograd *w, const float *const *rows, int64_t count,
                           const cvd_panel *panel, int64_t point, float *to)
{
    const geometry *g = &w->g;
    const int64_t channels = g->terms;
    const int64_t terms = cvd_ceil_div(channels, cvd_ceil_div(channels, pass_terms[g->shape]));
    cvd_cpu_gemm_args product = {
        .rows = count,
        .columns = panel->width,
        .x = rows,
        .x_pitch = 1,
        .pieces = 1,
        .weights = w->layer.weights + (panel->start * g->points + point * panel->width) * channels,
        .bias = w->zeros,
        .out = {.y = to + point * g->product_stride,
                .y_pitch = g->panels.width,
                .residual_pitch = g->panels.width,
                .least = -INFINITY,
                .most = INFINITY}};
    for (int64_t c = 0; c < channels; c += terms) {
        product.offset = point * g->input_stride + c;
        product.piece_floats = cvd_min(terms, channels - c);
        product.upcoming = product.weights + product.piece_floats * panel->width;
        w->layer.kernels->gemm(&product);
        product.weights = product.upcoming;
        product.out.residual = product.out.y;
    }
}

static void tile_from_points(const winograd *w, int64_t tile, const cvd_panel *panel,
                             const float *from)
{
    const cvd_conv *conv = &w->layer.conv;
    const tile_place at = place_of(&w->g, tile);
    const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(
        &w->layer.out, (at.n * conv->p + at.p) * conv->q + at.q, panel->first_filter);
    w->layer.kernels->winograd_output(
        w->g.shape, from, w->g.product_stride, panel->columns, w->layer.bias + panel->start,
        (int)cvd_min(cvd_tile_height(w->g.shape), conv->p - at.p),
        (int)cvd_min(cvd_tile_width(w->g.shape), conv->q - at.q), conv->q, &out);
}

static void run_blocks(const void *context, int64_t first, int64_t end, int slot)
{
    const winograd *w = context;
    const geometry *g = &w->g;
    float *inputs = w->workspace + slot * g->buffer_floats;
    float *products = inputs + g->points * g->input_stride;
    for (int64_t block = first; block < end; block++) {
        const int64_t start = cvd_cpu_share(g->tiles, g->blocks, block);
        const int64_t count = cvd_cpu_share(g->tiles, g->blocks, block + 1) - start;
        const float *rows[MOST_ROWS];
        for (int64_t i = 0; i < count; i++) {
            rows[i] = inputs + i * g->pitch;
            tile_to_points(w, start + i, inputs + i * g->pitch);
        }
        for (int64_t index = 0; index < g->panels.per_group; index++) {
            const cvd_panel panel = cvd_panel_at(&g->panels, index);
            for (int64_t point = 0; point < g->points; point++)
                multiply_point(w, rows, count, &panel, point, products);
            for (int64_t i = 0; i < count; i++)
                tile_from_points(w, start + i, &panel, products + i * g->panels.width);
        }
    }
}

static float *staged_products(const winograd *w, int64_t panel, int64_t tile)
{
    const geometry *g = &w->g;
    return w->workspace + g->points * (g->input_stride + panel * g->product_stride) +
           tile * g->panels.width;
}

/* An item is a tile. */
static void stage_inputs(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const winograd *w = context;
    for (int64_t tile = first; tile < end; tile++)
        tile_to_points(w, tile, w->workspace + tile * w->g.pitch);
}

/* An item is one point of one panel, in the order of the weights. */
static void stage_products(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const winograd *w = context;
    const geometry *g = &w->g;
    const int64_t parts = cvd_ceil_div(g->tiles, MOST_ROWS);
    for (int64_t item = first; item < end; item++) {
        const cvd_panel panel = cvd_panel_at(&g->panels, item / g->points);
        for (int64_t part = 0; part < parts; part++) {
            const int64_t start = cvd_cpu_share(g->tiles, parts, part);
            const int64_t count = cvd_cpu_share(g->tiles, parts, part + 1) - start;
            const float *rows[MOST_ROWS];
            for (int64_t i = 0; i < count; i++)
                rows[i] = w->workspace + (start + i) * g->pitch;
            multiply_point(w, rows, count, &panel, item % g->points,
                           staged_products(w, item / g->points, start));
        }
    }
}

/* An item is one tile of one panel. */
static void stage_outputs(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const winograd *w = context;
    for (int64_t item = first; item < end; item++) {
        const int64_t index = item / w->g.tiles, tile = item % w->g.tiles;
        const cvd_panel panel = cvd_panel_at(&w->g.panels, index);
        tile_from_points(w, tile, &panel, staged_products(w, index, tile));
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const winograd *w = state;
    const geometry *g = &w->g;
    const int64_t panels = g->panels.per_group, width = g->panels.width;
    if (g->blocks) {
        cvd_cpu_loop(stream, g->blocks, g->buffer_floats * panels, run_blocks, w);
        return CVD_OK;
    }
    cvd_cpu_loop(stream, g->tiles, 2 * g->points * g->pitch, stage_inputs, w);
    cvd_cpu_loop(stream, panels * g->points, g->pitch * width * (1 + g->tiles / g->panels.lanes),
                 stage_products, w);
    cvd_cpu_loop(stream, panels * g->tiles, 2 * g->points * width, stage_outputs, w);
    return CVD_OK;
}

#define WINOGRAD(algorithm, op, pattern)                                                           \
    {                                                                                              \
        .name = #algorithm, .revision = 1, .ops = 1U << (op), .in_place = true,                    \
        .refusal = refusal, .configs = configs, .state_bytes = sizeof(winograd), .bind = bind,     \
        .run = run, .offer = (pattern),                                                            \
    }

const cvd_algorithm cvd_cpu_winograd = WINOGRAD(winograd, CVD_OP_CONV, cvd_offer_conv_activation);
const cvd_algorithm cvd_cpu_winograd3d = WINOGRAD(winograd3d, CVD_OP_CONV3D, NULL);
