#include "conv/direct/tiling.h"

#include "base/arith.h"

#include <math.h>

enum { MOST_CHUNK = 16, CONFIGS = 3, NARROWEST_TILE = 8, WIDEST_TILE = 32 };

enum { THREAD_PIXELS, TILE_FILTERS, TILE_COLUMNS }; /* a configuration's numbers */

static int64_t span(int outputs, int stride, int taps, int dilation)
{
    return (int64_t)(outputs - 1) * stride + (int64_t)(taps - 1) * dilation + 1;
}

/* Its chunk is 0 if not even one channel fits. */
static cvd_tiled_tiling lay_out(const cvd_conv *conv, const int numbers[3])
{
    cvd_tiled_tiling tiling = {.conv = *conv,
                               .thread_pixels = numbers[THREAD_PIXELS],
                               .tile_filters = numbers[TILE_FILTERS],
                               .tile_columns = numbers[TILE_COLUMNS]};
    tiling.tile_rows = CVD_TILED_THREADS / tiling.tile_columns * tiling.thread_pixels;
    tiling.row_tiles = (int)cvd_ceil_div(conv->p, tiling.tile_rows);
    tiling.column_tiles = (int)cvd_ceil_div(conv->q, tiling.tile_columns);
    tiling.filter_tiles = (int)cvd_ceil_div(conv->k / conv->groups, tiling.tile_filters);
    tiling.grid = (int64_t)conv->n * tiling.row_tiles * tiling.column_tiles * conv->groups *
                  tiling.filter_tiles;

    const int64_t room = CVD_TILED_SHARED_BYTES / sizeof(float);
    const int64_t rows = span(tiling.tile_rows, conv->stride_h, conv->r, conv->dilation_h);
    const int64_t columns = span(tiling.tile_columns, conv->stride_w, conv->s, conv->dilation_w);
    if (rows > room || columns > room || tiling.grid > INT32_MAX)
        return tiling;
    tiling.patch_rows = (int)rows;
    tiling.patch_columns = (int)columns;
    tiling.plane = (int)(rows * columns) | 1;
    const int64_t channel_floats = tiling.plane + (int64_t)conv->r * conv->s * tiling.tile_filters;
    const int64_t most = cvd_min(room / channel_floats, MOST_CHUNK);
    const int channels = conv->c / conv->groups;
    tiling.chunk = most ? (int)cvd_ceil_div(channels, cvd_ceil_div(channels, most)) : 0;
    tiling.shared_bytes = (int)(tiling.chunk * channel_floats) * (int)sizeof(float);
    return tiling;
}

static double estimate_s(const cvd_step *step, const cvd_tiled_tiling *tiling, const cvd_gpu *gpu)
{
    const cvd_conv *conv = &tiling->conv;
    const int channels = conv->c / conv->groups;
    const double products = tiling->thread_pixels * tiling->tile_filters;
    const double reads = tiling->thread_pixels * conv->stride_w + tiling->tile_filters / 2.0;
    const double tap_cycles = fmax(1.2 * products + 12, 4 * reads);
    /* Neighbouring threads fetch a chunk's channels, so a short chunk wastes most of each sector.
     */
    const double fetch_cycles = tiling->plane * (0.3 + 1.0 / tiling->chunk);
    const double block_cycles =
        channels * (conv->r * conv->s * tap_cycles + fetch_cycles) + 32 * products;
    const double pauses_cycles = 1500.0 * (double)cvd_ceil_div(channels, tiling->chunk);
    const double blocks = cvd_gpu_busiest_blocks(gpu, tiling->grid);
    return cvd_gpu_streaming_s(cvd_step_bytes(step)) +
           ((blocks + 1) * block_cycles + ceil(blocks / 4) * pauses_cycles) / CVD_GPU_CLOCK_HZ;
}

/* "tile=16x32 filters=4": a block's output pixels and filters. */
size_t cvd_tiled_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS])
{
    static const int threads[][2] = {{1, CVD_TILED_FEW_FILTERS},
                                     {1, CVD_TILED_MANY_FILTERS},
                                     {CVD_TILED_MANY_PIXELS, CVD_TILED_FEW_FILTERS},
                                     {CVD_TILED_MANY_PIXELS, CVD_TILED_MANY_FILTERS}};
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    cvd_config_list all = {out, 0, CONFIGS};
    for (size_t i = 0; i < CVD_COUNT(threads); i++) {
        cvd_config best;
        cvd_config_list widths = {&best, 0, 1};
        for (int columns = WIDEST_TILE; columns >= NARROWEST_TILE; columns /= 2) {
            cvd_config config = {.numbers = {threads[i][0], threads[i][1], columns}};
            const cvd_tiled_tiling tiling = lay_out(&conv, config.numbers);
            if (tiling.chunk == 0)
                continue;
            config.estimate_s = estimate_s(step, &tiling, gpu);
            cvd_config_print(&config, "tile=%dx%d filters=%d", tiling.tile_rows, columns,
                             tiling.tile_filters);
            cvd_config_rank(&widths, &config);
        }
        cvd_config_rank_all(&all, &widths);
    }
    return all.count;
}

const char *cvd_tiled_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (conv.c / conv.groups > 32 && conv.k / conv.groups > 32)
        return "is for groups of at most 32 channels or 32 filters";
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_tiled_configs(step, gpu, configs) ? NULL
                                                 : "a tile's input does not fit in shared memory";
}

cvd_tiled_tiling cvd_tiled_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return lay_out(&conv, config->numbers);
}

static int64_t filter_terms(const cvd_conv *conv)
{
    return (int64_t)(conv->c / conv->groups) * conv->r * conv->s;
}

static void pack_filter_tiles(void *packed, const float *source, const void *context)
{
    const cvd_tiled_tiling *tiling = context;
    const int64_t terms = filter_terms(&tiling->conv);
    for (int64_t group = 0; group < tiling->conv.groups; group++)
        for (int k = 0; k < tiling->conv.k / tiling->conv.groups; k++) {
            const int64_t tile = group * tiling->filter_tiles + k / tiling->tile_filters;
            float *to =
                (float *)packed + tile * terms * tiling->tile_filters + k % tiling->tile_filters;
            for (int64_t term = 0; term < terms; term++)
                to[term * tiling->tile_filters] = *source++;
        }
}

cvd_packing cvd_pack_filter_tiles(const cvd_tiled_tiling *tiling, const float *weights)
{
    const int64_t filters =
        (int64_t)tiling->conv.groups * tiling->filter_tiles * tiling->tile_filters;
    return cvd_packing_make(
        weights, (size_t)(filters * filter_terms(&tiling->conv)) * sizeof(float), pack_filter_tiles,
        tiling, "tiles of %d filters, %d groups", tiling->tile_filters, tiling->conv.groups);
}
