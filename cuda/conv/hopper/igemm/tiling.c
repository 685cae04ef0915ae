#include "conv/hopper/igemm/tiling.h"

#include "base/arith.h"
#include "common/packing.h"

#include <assert.h>
#include <string.h>

typedef struct {
    int teams, warpgroups, slabs, columns, blocks, slices;
    enum { WHOLE, SPLIT, DIRECT } finish;
} tile_shape;

enum { MOST_PREFETCHED_ROWS = 1024 }; /* per block; more would crowd the activations out of L2 */

enum { GRAIN_BYTES = 128 }; /* in which shared memory is given out */

enum { MOST_HALO_PIXELS = 1280, MOST_BOX_ROWS = 256 };

static const char misaligned[] = "needs pixels that are a multiple of 16 bytes apart";

#define WHOLE_SHAPE(...) {__VA_ARGS__, WHOLE},
#define SPLIT_SHAPE(...) {__VA_ARGS__, SPLIT},
#define DIRECT_SHAPE(...) {__VA_ARGS__, DIRECT},
static const tile_shape shapes[] = {CVD_IGEMM_TILES(WHOLE_SHAPE) CVD_IGEMM_SPLIT_TILES(SPLIT_SHAPE)
                                        CVD_IGEMM_DIRECT_TILES(DIRECT_SHAPE)
                                            CVD_IGEMM_QUANT_TILES(WHOLE_SHAPE)
                                                CVD_IGEMM_QUANTISING_TILES(WHOLE_SHAPE)};

typedef struct {
    cvd_fused_gemm gemm;
    cvd_conv conv;      /* of its first source */
    int block_channels; /* in 128 bytes */
    const cvd_step *step;
    const cvd_gpu *gpu;
} problem;

static problem describe(const cvd_step *step, const cvd_gpu *gpu)
{
    problem p = {.step = step, .gpu = gpu};
    cvd_step_fused_gemm(step, &p.gemm);
    p.block_channels = CVD_TILE_ROW_BYTES / (int)cvd_dtype_bytes(p.gemm.input.type);
    p.conv = p.gemm.sources[0].conv;
    return p;
}

/* TMA's im2col mode has 8 signed bits for a window's corners, and 8 bits for a tap's offset. */
static bool axis_fits_tma(int size, int stride, int dilation, int pad_before, int pad_after)
{
    const int64_t reach = (int64_t)(size - 1) * dilation;
    return stride <= 8 && reach <= 254 && pad_before <= 128 && pad_after - reach >= -128 &&
           pad_after - reach <= 127;
}

/* With a depth, those are 5 bits each. */
static bool axis_fits_volume(int size, int stride, int dilation, int pad_before, int pad_after)
{
    const int64_t reach = (int64_t)(size - 1) * dilation;
    return stride <= 8 && reach <= 30 && pad_before <= 16 && pad_after - reach >= -16 &&
           pad_after - reach <= 15;
}

static bool fits_tma(const cvd_conv *c)
{
    bool (*const fits)(int, int, int, int, int) = c->t ? axis_fits_volume : axis_fits_tma;
    return fits(c->r, c->stride_h, c->dilation_h, c->pad_top, c->pad_bottom) &&
           fits(c->s, c->stride_w, c->dilation_w, c->pad_left, c->pad_right) &&
           (!c->t || fits(c->t, c->stride_d, c->dilation_d, c->pad_front, c->pad_back));
}

static bool tiles_span_volumes(const cvd_conv *c, int tile_rows)
{
    return c->t && c->n > c->o && (int64_t)c->o * c->p * c->q % tile_rows != 0;
}

static int64_t halo_pixels(const cvd_conv *c)
{
    return (int64_t)(c->r - 1) * c->dilation_h * c->w + (int64_t)(c->s - 1) * c->dilation_w;
}

static const char *halo_refusal(const cvd_conv *c)
{
    if (c->r == 1 && c->s == 1)
        return "gains nothing on a 1x1 filter";
    if (c->stride_h != 1 || c->stride_w != 1 || c->p != c->h || c->q != c->w || c->stride_d > 1 ||
        c->o != c->d)
        return "needs stride 1 and an output as large as the input";
    if (tiles_span_volumes(c, 64))
        return "needs one volume, or volumes of a multiple of 64 pixels";
    if (((int64_t)c->d + c->pad_front + c->pad_back) * c->h * c->w > 1 << 30)
        return "counts a padded volume's pixels in 31 bits";
    return halo_pixels(c) > MOST_HALO_PIXELS ? "the halo does not fit shared memory" : NULL;
}

static bool is_aligned(int pitch, cvd_dtype type)
{
    return (size_t)pitch * cvd_dtype_bytes(type) % 16 == 0;
}

static const char *source_refusal(const cvd_fused_gemm *gemm, const cvd_conv *c,
                                  cvd_igemm_mainloop mainloop)
{
    if (c->groups != 1)
        return "does not take groups";
    if (!is_aligned(c->x_pitch, gemm->input.type))
        return misaligned;
    if (cvd_conv_pixels(c) > 1 << 30 || cvd_conv_pixels(c) / 64 * (c->k / 64 + 1) > 1 << 30)
        return "counts pixels and tiles in 31 bits";
    if (mainloop == CVD_IGEMM_HALO)
        return halo_refusal(c);
    if (!fits_tma(c))
        return "the stride, padding or filter is past the copy engine's limits";
    return NULL;
}

const char *cvd_igemm_gemm_refusal(const cvd_fused_gemm *gemm, const cvd_gpu *gpu,
                                   cvd_igemm_mainloop mainloop)
{
    if (!cvd_gpu_is_hopper(gpu))
        return "needs a Hopper GPU";
    if (gemm->sources[0].filter.precision == CVD_FP32)
        return "tensor cores have no fp32 arithmetic";
    if (mainloop == CVD_IGEMM_HALO && gemm->source_count > 1)
        return "takes one input";
    for (int i = 0; i < gemm->source_count; i++) {
        const char *refusal = source_refusal(gemm, &gemm->sources[i].conv, mainloop);
        if (refusal)
            return refusal;
    }
    const cvd_conv *first = &gemm->sources[0].conv;
    if (!is_aligned(first->y_pitch, gemm->requant.output) ||
        !is_aligned(first->residual_pitch, gemm->requant.residual))
        return misaligned;
    return cvd_fused_gemm_steps(gemm) > 1 << 26 ? "counts a sum's steps in 26 bits" : NULL;
}

const char *cvd_igemm_refusal(const cvd_step *step, const cvd_gpu *gpu, cvd_igemm_mainloop mainloop)
{
    cvd_fused_gemm gemm;
    if (!cvd_step_fused_gemm(step, &gemm))
        return "runs what amounts to one matrix product";
    if (mainloop == CVD_IGEMM_HALO && gemm.quantised && !cvd_dtype_is_quantised(gemm.input.type))
        return "runs a quantised step only if its input is in 8 bits";
    return cvd_igemm_gemm_refusal(&gemm, gpu, mainloop);
}

void cvd_igemm_count(cvd_igemm_tiling *tiling, const cvd_fused_gemm *gemm)
{
    const cvd_conv *conv = &gemm->sources[0].conv;
    tiling->pixels = (int)cvd_conv_pixels(conv);
    tiling->row_tiles = (int)cvd_ceil_div(tiling->pixels, tiling->tile_rows);
    tiling->column_tiles = (int)cvd_ceil_div(conv->k, tiling->tile_columns);
    tiling->plane_blocks = gemm->sources[0].blocks;
    tiling->channel_blocks = tiling->plane_blocks * cvd_conv_depth_taps(conv);
    tiling->steps = (int)cvd_fused_gemm_steps(gemm);
    tiling->source_count = gemm->source_count;
    for (int i = 0; i < gemm->source_count; i++)
        tiling->source_steps[i] = gemm->sources[i].blocks * (i ? 1 : (int)cvd_conv_taps(conv));
    tiling->box_rows = tiling->tile_rows;
    if (tiling->slices) { /* boxes start where the swizzle does, every 8 rows */
        const int64_t rows = tiling->tile_rows + halo_pixels(conv);
        const int64_t boxes = cvd_ceil_div(rows, MOST_BOX_ROWS);
        tiling->box_rows = (int)cvd_round_up(cvd_ceil_div(rows, boxes), 8);
        tiling->patch_rows = (int)boxes * tiling->box_rows;
    }
}

int cvd_igemm_slice_bytes(const cvd_igemm_tiling *tiling, int64_t bytes)
{
    const int64_t rows = cvd_ceil_div(bytes / CVD_TILE_ROW_BYTES, tiling->grid);
    return CVD_TILE_ROW_BYTES * (int)cvd_min(rows, MOST_PREFETCHED_ROWS);
}

void cvd_igemm_set_grid(cvd_igemm_tiling *tiling, const cvd_fused_gemm *gemm, int64_t grid)
{
    tiling->grid = (int)cvd_min(grid, INT32_MAX);
    const int64_t rows = (int64_t)tiling->steps * cvd_swizzled_rows(gemm->sources[0].conv.k);
    tiling->prefetch_bytes = cvd_igemm_slice_bytes(tiling, rows * CVD_TILE_ROW_BYTES);
}

int cvd_igemm_buffer_bytes(const cvd_fused_gemm *gemm, int tile_rows)
{
    return gemm->quantised ? cvd_quant_buffer_bytes(&gemm->requant, tile_rows)
                           : tile_rows * CVD_TILE_ROW_BYTES;
}

static int output_bytes(const problem *p, const cvd_igemm_tiling *tiling)
{
    const tile_shape *shape = &shapes[tiling->choice.kernel];
    if (shape->finish == SPLIT) /* 8 rows at a time, 16 columns to a piece */
        return tiling->tile_rows / 8 * (shape->columns / 16) * CVD_IGEMM_PIECE_BYTES;
    return shape->teams * tiling->choice.buffers *
           cvd_igemm_buffer_bytes(&p->gemm, tiling->tile_rows);
}

static int block_steps(const cvd_igemm_tiling *tiling)
{
    return (int)cvd_ceil_div(tiling->steps, tiling->choice.split);
}

/* The most channel blocks that one block's share of a tile's steps touches. */
static int block_patches(const cvd_igemm_tiling *tiling)
{
    const int split = tiling->choice.split;
    return (int)cvd_min(tiling->channel_blocks,
                        cvd_ceil_div(tiling->channel_blocks, split) +
                            (tiling->channel_blocks % split && split % tiling->channel_blocks));
}

static int64_t tile_count(const cvd_igemm_tiling *tiling)
{
    return (int64_t)tiling->row_tiles * tiling->column_tiles;
}

static int64_t grid_size(const problem *p, const cvd_igemm_tiling *tiling)
{
    if (shapes[tiling->choice.kernel].finish != WHOLE)
        return tile_count(tiling) * tiling->choice.split;
    const int64_t room = (int64_t)p->gpu->multiprocessors * tiling->choice.blocks;
    if (!tiling->choice.resident)
        return cvd_min(tile_count(tiling), room);
    /* Blocks step through the tiles by the grid's size, which must keep them in their column. */
    return cvd_min(tiling->row_tiles, cvd_max(1, room / tiling->column_tiles)) *
           tiling->column_tiles;
}

static cvd_igemm_tiling lay_out(const problem *p, const cvd_igemm_choice *choice)
{
    const tile_shape *shape = &shapes[choice->kernel];
    cvd_igemm_tiling tiling = {
        .choice = *choice,
        .tile_rows = 64 * shape->warpgroups * shape->slabs,
        .tile_columns = shape->columns,
        .teams = shape->teams,
        .slices = shape->slices,
        .threads = 128 * shape->teams * shape->warpgroups +
                   32 * (shape->finish == WHOLE ? 1 + shape->teams : 1),
    };
    cvd_igemm_count(&tiling, &p->gemm);
    cvd_igemm_set_grid(&tiling, &p->gemm, grid_size(p, &tiling));

    /* Capped, so that a sum too long to be resident does not fit rather than overflows. */
    const int weight_slots =
        choice->resident ? (int)cvd_min(block_steps(&tiling), 64) : choice->stages;
    const int input_rows =
        shape->slices ? choice->patches * tiling.patch_rows : choice->stages * tiling.tile_rows;
    tiling.weights_offset = input_rows * CVD_TILE_ROW_BYTES;
    tiling.output_offset =
        tiling.weights_offset + weight_slots * shape->columns * CVD_TILE_ROW_BYTES;
    tiling.barrier_offset = tiling.output_offset + output_bytes(p, &tiling);
    tiling.shared_bytes = tiling.barrier_offset + CVD_IGEMM_BARRIER_BYTES;
    return tiling;
}

static bool fits(const problem *p, const cvd_igemm_choice *choice)
{
    return cvd_gpu_blocks_by_memory(lay_out(p, choice).shared_bytes) >= choice->blocks;
}

/* Raises *field, a member of *choice, toward limit for as long as shared memory lasts. */
static void grow(const problem *p, cvd_igemm_choice *choice, int *field, int64_t limit)
{
    while (*field < limit) {
        ++*field;
        if (!fits(p, choice)) {
            --*field;
            return;
        }
    }
}

/* Shares a block's memory out between stages and output buffers; false if too little is there.
 * Neither gets more than the block has work for: spare memory lets the next layer start early. */
static bool share_memory(const problem *p, cvd_igemm_choice *choice)
{
    const tile_shape *shape = &shapes[choice->kernel];
    const cvd_igemm_tiling tiling = lay_out(p, choice);
    const int64_t tiles = cvd_ceil_div(tile_count(&tiling) * choice->split, tiling.grid);
    const bool staged = !(shape->slices && choice->resident);
    const int64_t stages = staged ? cvd_min(CVD_IGEMM_MAX_STAGES, tiles * block_steps(&tiling)) : 0;
    const int64_t patches =
        shape->slices ? cvd_min(CVD_IGEMM_MAX_PATCHES, tiles * block_patches(&tiling)) : 0;
    const int tile_buffers =
        shape->finish == WHOLE ? shape->columns / cvd_fused_gemm_band(&p->gemm) : 0;
    const int64_t buffers =
        cvd_min(CVD_IGEMM_MAX_BUFFERS, cvd_ceil_div(tiles, shape->teams) * tile_buffers);

    choice->stages = (int)cvd_min(stages, 2);
    choice->buffers = (int)cvd_min(tile_buffers, 2);
    choice->patches = (int)cvd_min(patches, 1);
    if (!fits(p, choice))
        return false;
    grow(p, choice, &choice->stages, cvd_min(stages, 3));
    grow(p, choice, &choice->patches, cvd_min(patches, 2));
    if (p->conv.residual_pitch) /* which is read ahead into the buffers */
        grow(p, choice, &choice->buffers, cvd_min(buffers, cvd_max(tile_buffers, 3)));
    grow(p, choice, &choice->stages, cvd_min(stages, 4));
    grow(p, choice, &choice->buffers, cvd_min(buffers, tile_buffers));
    if (p->conv.residual_pitch)
        grow(p, choice, &choice->buffers, cvd_min(buffers, 2L * tile_buffers));
    grow(p, choice, &choice->stages, stages);
    grow(p, choice, &choice->patches, patches);
    grow(p, choice, &choice->buffers, buffers);
    return true;
}

static bool is_sensible(const problem *p, const cvd_igemm_tiling *tiling)
{
    const cvd_igemm_choice *choice = &tiling->choice;
    if (tiling->tile_columns > 64 && tiling->tile_columns >= 2 * p->conv.k)
        return false;
    const int slices = shapes[choice->kernel].slices;
    if (slices && (slices == 2) != (p->conv.c <= p->block_channels / 2) &&
        (slices == 2 || tiling->tile_rows == 256))
        return false;
    if (slices && tiles_span_volumes(&p->conv, tiling->tile_rows))
        return false;
    /* With every step in flight at once, the weights are loaded ahead either way. */
    if (choice->resident && tiling->grid >= tile_count(tiling) &&
        block_steps(tiling) <= (slices ? CVD_IGEMM_MAX_STAGES : choice->stages))
        return false;
    if (shapes[choice->kernel].teams > 1 && tile_count(tiling) <= tiling->grid)
        return false;
    if (shapes[choice->kernel].finish == WHOLE)
        return true;
    const int stored_filters = choice->split > 1 ? 4 : p->block_channels / 8; /* at a time */
    return choice->split <= tiling->steps && p->conv.k % stored_filters == 0 &&
           tiling->grid <= (int64_t)choice->blocks * p->gpu->multiprocessors;
}

/* "tile=128x128x2 stages=5 buffers=2 grid=132": pixels x filters ("x2": two tiles in turn), TMA
 * loads in flight, output buffers, and blocks. "patches" counts halo inputs in flight ("h": half as
 * many channels a step). In place of buffers, "split" is split-K over a cluster, and "direct"
 * stores from registers. "resident" loads the weights once, and "eager" lets the next kernel launch
 * at once. */
static void append(const problem *p, const cvd_igemm_tiling *tiling, cvd_config_list *list)
{
    const cvd_igemm_choice *choice = &tiling->choice;
    const tile_shape *shape = &shapes[choice->kernel];
    cvd_config config = {.estimate_s = cvd_igemm_estimate_s(p->step, p->gpu, tiling)};
    static_assert(sizeof *choice <= sizeof config.numbers, "the choice travels in numbers");
    memcpy(config.numbers, choice, sizeof *choice);
    cvd_config_print(&config, "tile=%dx%d%s", tiling->tile_rows, tiling->tile_columns,
                     shape->teams > 1 ? "x2" : "");
    if (choice->stages)
        cvd_config_print(&config, " stages=%d", choice->stages);
    if (choice->patches)
        cvd_config_print(&config, " patches=%d%s", choice->patches, shape->slices == 2 ? "h" : "");
    if (shape->finish == WHOLE)
        cvd_config_print(&config, " buffers=%d", choice->buffers);
    else
        cvd_config_print(&config, shape->finish == SPLIT ? " split=%d" : " direct", choice->split);
    cvd_config_print(&config, " grid=%d%s%s", tiling->grid, choice->resident ? " resident" : "",
                     choice->eager ? " eager" : "");
    cvd_config_append(list, &config);
}

static void offer(const problem *p, cvd_igemm_choice choice, cvd_config_list *list)
{
    if (!share_memory(p, &choice))
        return;
    cvd_igemm_tiling tiling = lay_out(p, &choice);
    if (!is_sensible(p, &tiling))
        return;
    /* Being eager pays while a launch takes about as long as the work, or the card has room. */
    const double launches = cvd_igemm_estimate_s(p->step, p->gpu, &tiling) / CVD_GPU_LAUNCH_S;
    const bool sparse = 2 * tiling.grid <= p->gpu->multiprocessors;
    if (!sparse)
        append(p, &tiling, list);
    tiling.choice.eager = 1;
    if (sparse || launches < 2.6)
        append(p, &tiling, list);
}

size_t cvd_igemm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_igemm_mainloop mainloop,
                         cvd_config out[CVD_MAX_CONFIGS])
{
    const problem p = describe(step, gpu);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    static const int firsts[] = {0, CVD_IGEMM_FIRST_QUANT_KERNEL, CVD_IGEMM_FIRST_QUANTISING_KERNEL,
                                 (int)CVD_COUNT(shapes)};
    const int family = !p.gemm.quantised ? 0 : cvd_dtype_is_quantised(p.gemm.input.type) ? 1 : 2;
    for (int kernel = firsts[family]; kernel < firsts[family + 1]; kernel++) {
        const tile_shape *shape = &shapes[kernel];
        if ((shape->slices > 0) != (mainloop == CVD_IGEMM_HALO))
            continue;
        const bool splits = shape->finish == SPLIT;
        for (int split = splits ? 2 : 1; split <= (splits ? 8 : 1); split *= 2)
            for (int blocks = shape->blocks; blocks > 0; blocks--)
                for (int resident = 0; resident <= (shape->finish == WHOLE || shape->slices);
                     resident++) {
                    const cvd_igemm_choice choice = {
                        .kernel = kernel, .split = split, .resident = resident, .blocks = blocks};
                    offer(&p, choice, &list);
                }
    }
    return list.count;
}

cvd_igemm_tiling cvd_igemm_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                       const cvd_config *config)
{
    const problem p = describe(step, gpu);
    cvd_igemm_choice choice;
    memcpy(&choice, config->numbers, sizeof choice);
    return lay_out(&p, &choice);
}

cvd_footprint cvd_igemm_spread(const cvd_igemm_tiling *tiling, const cvd_gpu *gpu,
                               cvd_footprint before)
{
    const int half_bytes = CVD_HOPPER_SHARED_BYTES / 2 - CVD_HOPPER_BLOCK_RESERVE_BYTES;
    const int split = tiling->choice.split, places = gpu->multiprocessors / split * split;
    const cvd_footprint plain = {tiling->grid, tiling->shared_bytes};
    /* Larger clusters cannot use every multiprocessor. */
    if (tiling->choice.eager || split > 2 || tiling->grid > places ||
        tiling->grid < tile_count(tiling) || tiling->shared_bytes > half_bytes)
        return plain;
    const bool finds_even_room = before.grid >= places && before.shared_bytes > half_bytes &&
                                 before.shared_bytes + tiling->shared_bytes <= 2 * half_bytes;
    return finds_even_room ? plain : (cvd_footprint){places, half_bytes + GRAIN_BYTES};
}
