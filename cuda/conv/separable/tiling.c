#include "conv/separable/tiling.h"

#include "backend/element.h"
#include "base/arith.h"

enum { ACROSS_BITS, BAND_ROWS, WARPS, SLAB_GROUPS }; /* a configuration's numbers */
enum { PIECE_CHANNELS = CVD_PIECE_BYTES / 2, CONFIGS_PER_TILE = 3, CONFIGS = 24 };

static int groups_of(int channels)
{
    return (int)cvd_ceil_div(channels, CVD_GROUP_CHANNELS);
}

/* Takes the next nodes if they are a convolution of this kind and its epilogue. */
static cvd_separable_part take_part(const cvd_step *step, cvd_epilogue *last, bool pointwise)
{
    const cvd_separable_part none = {.node = CVD_NO_NODE};
    const int index = last->next_node;
    if (index == step->node_count || step->nodes[index].operation.op != CVD_OP_CONV)
        return none;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[index]);
    if (pointwise ? conv.groups != 1 || !cvd_conv_is_pointwise(&conv)
                  : !cvd_conv_is_depthwise(&conv))
        return none;
    *last = cvd_gpu_epilogue_at(step, index);
    return (cvd_separable_part){index, *last};
}

/* Fills in all that no configuration changes. Gives whether the step is such a chain. */
static bool describe(cvd_separable_tiling *tiling, const cvd_step *step)
{
    if (!cvd_step_matches(step, cvd_offer_separable))
        return false;
    cvd_epilogue last = {0};
    tiling->expand = take_part(step, &last, true);
    tiling->depthwise = take_part(step, &last, false);
    tiling->project = take_part(step, &last, true);
    const bool expands = tiling->expand.node != CVD_NO_NODE;
    if (tiling->depthwise.node == CVD_NO_NODE || last.next_node != step->node_count)
        return false;

    const cvd_view *x = cvd_node_input(step, &step->nodes[0], 0);
    tiling->conv = cvd_epilogue_conv(step, tiling->depthwise.node, &last);
    tiling->conv.x_pitch = (int)x->strides[CVD_W];
    tiling->input_channels = (int)x->dims[CVD_C];
    tiling->output_channels = (int)step->values[last.output].view.dims[CVD_C];
    tiling->groups = groups_of(tiling->conv.c);
    tiling->depth = expands ? groups_of(tiling->input_channels) : 0;
    tiling->input_pieces = cvd_divisor_make(2 * groups_of(tiling->input_channels));
    tiling->filter_groups = cvd_divisor_make(groups_of(tiling->output_channels));
    return true;
}

/* A pixel takes an odd number of pieces, so that eight neighbours share no bank. */
static cvd_separable_memory lay_out(const cvd_separable_tiling *tiling)
{
    const int slots = tiling->patch_rows * tiling->patch_columns;
    const int64_t inside = cvd_min(tiling->patch_rows, tiling->conv.h) *
                           cvd_min(tiling->patch_columns, tiling->conv.w);
    const int pixels = (int)cvd_round_up(tiling->depth ? inside : slots, CVD_WALKERS);
    cvd_separable_memory memory = {
        .pixel_bytes = (tiling->input_pieces.value + 1) * CVD_PIECE_BYTES,
        .result_bytes = (tiling->slab_pieces.value + 1) * CVD_PIECE_BYTES,
        .planes = 2 * CVD_GROUP_BIAS_BYTES + CVD_TAP_BYTES(tiling->conv.r) +
                  tiling->depth * CVD_FRAGMENT_BYTES,
        .plane_bytes = tiling->depth ? (slots + 1) * CVD_PIECE_BYTES : 0,
    };
    memory.places = pixels * memory.pixel_bytes;
    memory.results = memory.places + (tiling->depth ? pixels * (int)sizeof(uint16_t) : 0);
    memory.first_warp = memory.results + tiling->band_rows * CVD_WALKERS * memory.result_bytes;
    memory.warp_bytes = memory.planes + 2 * memory.plane_bytes;
    memory.total = memory.first_warp + tiling->warps * memory.warp_bytes;
    return memory;
}

/* As many as leave the busiest warp least to do. Each turn costs about two steps' worth besides. */
static int projected_steps(const cvd_separable_tiling *tiling)
{
    int best = 1;
    int64_t least = INT64_MAX;
    for (int steps = 1; steps <= CVD_MAX_PROJECTED_STEPS; steps++) {
        const int64_t shares = cvd_ceil_div(tiling->band_rows, steps) * tiling->filter_groups.value;
        const int64_t cost = cvd_ceil_div(shares, tiling->warps) * (steps + 2);
        best = cost < least ? steps : best;
        least = cvd_min(least, cost);
    }
    return best;
}

static void cut_tiles(cvd_separable_tiling *tiling, const int *numbers)
{
    const cvd_conv *conv = &tiling->conv;
    tiling->across_bits = numbers[ACROSS_BITS];
    tiling->band_rows = numbers[BAND_ROWS];
    tiling->warps = numbers[WARPS];
    tiling->slab_groups = numbers[SLAB_GROUPS];
    tiling->tile_rows = (CVD_WALKERS >> tiling->across_bits) * tiling->band_rows;
    tiling->tile_columns = cvd_patch_even_tile(conv->q, 1, 1, 1 << tiling->across_bits);
    tiling->patch_rows = (tiling->tile_rows - 1) * conv->stride_h + conv->r;
    tiling->patch_columns = (tiling->tile_columns - 1) * conv->stride_w + conv->s;
    tiling->slabs = cvd_divisor_make((int)cvd_ceil_div(tiling->groups, tiling->slab_groups));
    tiling->column_tiles = cvd_divisor_make((int)cvd_ceil_div(conv->q, tiling->tile_columns));
    tiling->row_tiles = cvd_divisor_make((int)cvd_ceil_div(conv->p, tiling->tile_rows));
    tiling->slab_pieces = cvd_divisor_make(2 * tiling->slab_groups);
    tiling->projected_steps = projected_steps(tiling);
    tiling->memory = lay_out(tiling);
    tiling->blocks = (int64_t)conv->n * tiling->row_tiles.value * tiling->column_tiles.value *
                     tiling->slabs.value;
}

cvd_separable_tiling cvd_separable_make_tiling(const cvd_step *step, const cvd_config *config)
{
    cvd_separable_tiling tiling = {0};
    if (describe(&tiling, step))
        cut_tiles(&tiling, config->numbers);
    return tiling;
}

int cvd_separable_shared_limit(const cvd_gpu *gpu)
{
    return cvd_gpu_is_hopper(gpu) ? CVD_HOPPER_SHARED_BYTES - CVD_HOPPER_BLOCK_RESERVE_BYTES
                                  : cvd_patch_shared_limit(gpu);
}

typedef struct {
    const cvd_step *step;
    const cvd_gpu *gpu;
    cvd_separable_tiling tiling;
} search;

static void offer(search *s, cvd_config config, cvd_config_list *list)
{
    cvd_separable_tiling *tiling = &s->tiling;
    cut_tiles(tiling, config.numbers);
    if (tiling->memory.total > cvd_separable_shared_limit(s->gpu) || tiling->blocks > INT32_MAX ||
        tiling->patch_rows * tiling->patch_columns > CVD_SEPARABLE_MAX_SLOTS)
        return;
    cvd_config_print(&config, "tile=%dx%d bands=%d channels=%d warps=%d", tiling->tile_rows,
                     tiling->tile_columns, tiling->tile_rows / tiling->band_rows,
                     tiling->slab_groups * CVD_GROUP_CHANNELS, tiling->warps);
    config.estimate_s = cvd_separable_estimate_s(tiling, s->step, s->gpu);
    cvd_config_rank(list, &config);
}

/* A projection needs all channels in one block. Otherwise a warp has 1, 2, 3, 6, ... groups. */
static void offer_tile(search *s, int across_bits, int band_rows, cvd_config_list *list)
{
    static const int warp_counts[] = {2, 3, 4, 5, 6, 8, 9, CVD_SEPARABLE_MAX_WARPS};
    const int groups = s->tiling.groups;
    cvd_config best[CONFIGS_PER_TILE];
    cvd_config_list own = {best, 0, CONFIGS_PER_TILE};
    for (size_t i = 0; i < CVD_COUNT(warp_counts) && (i == 0 || warp_counts[i] <= groups); i++) {
        const int warps = warp_counts[i];
        int turns = s->tiling.project.node == CVD_NO_NODE ? 1 : groups;
        for (int slab = 0; slab < groups; turns += turns < 3 ? 1 : turns) {
            slab = (int)cvd_min((int64_t)warps * turns, groups);
            offer(s, (cvd_config){.numbers = {across_bits, band_rows, warps, slab}}, &own);
        }
    }
    cvd_config_rank_all(list, &own);
}

size_t cvd_separable_configs(const cvd_step *step, const cvd_gpu *gpu,
                             cvd_config out[CVD_MAX_CONFIGS])
{
    static const int heights[] = {1, 2, 4, 7, 10, 14};
    search s = {.step = step, .gpu = gpu};
    cvd_config_list list = {out, 0, CONFIGS};
    if (!describe(&s.tiling, step))
        return 0;
    for (int bits = 2; bits <= 4; bits++) {
        const int bands = CVD_WALKERS >> bits;
        int last_rows = 0;
        for (size_t h = 0; h < CVD_COUNT(heights); h++) {
            const int rows = cvd_patch_even_tile(s.tiling.conv.p, 1, bands, heights[h]) / bands;
            if (rows != last_rows)
                offer_tile(&s, bits, rows, &list);
            last_rows = rows;
        }
    }
    return list.count;
}

static bool has_residual(const cvd_separable_part *part)
{
    return part->node != CVD_NO_NODE && part->epilogue.residual != CVD_NO_VALUE;
}

static const char *tensor_refusal(const cvd_step *step)
{
    for (int v = 0; v < step->value_count; v++) {
        const cvd_view *view = &step->values[v].view;
        if (view->dims[CVD_C] > 1 << 14)
            return "takes up to 16,384 channels";
        if (step->values[v].role == CVD_VALUE_INNER)
            continue;
        if ((view->dims[CVD_C] | view->strides[CVD_W]) % PIECE_CHANNELS != 0)
            return "needs channels, and their pitches, in multiples of 8";
        if (cvd_view_bytes(view) / (size_t)view->dims[CVD_N] > INT32_MAX)
            return "takes images of under 2 GiB each";
    }
    return NULL;
}

const char *cvd_separable_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_separable_tiling tiling = {0};
    const cvd_conv *conv = &tiling.conv;
    if (!describe(&tiling, step))
        return "is for a depthwise convolution with a 1x1 before or after it";
    if (step->precision != CVD_FP16) /* bf16 between the convolutions would miss the tolerance */
        return "needs fp16";
    if (conv->r != conv->s || (conv->r != 3 && conv->r != 5) || conv->stride_h != conv->stride_w ||
        conv->stride_h > 2 || conv->dilation_h > 1 || conv->dilation_w > 1)
        return "takes 3x3 and 5x5 filters, with a stride of 1 or 2 and no dilation";
    if (has_residual(&tiling.expand) || has_residual(&tiling.depthwise) ||
        (has_residual(&tiling.project) &&
         step->values[tiling.project.epilogue.residual].role != CVD_VALUE_INPUT))
        return "adds a residual only to the last 1x1, and only from memory";
    const char *refusal = tensor_refusal(step);
    if (refusal)
        return refusal;
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_separable_configs(step, gpu, configs)
               ? NULL
               : "has no tile that fits shared memory and one grid";
}

static void pack_fragments(void *packed, const float *source, const cvd_filter *f, bool in_fours)
{
    for (int k = 0; k < f->k; k++) {
        const int filter = k % CVD_GROUP_CHANNELS;
        const int column = in_fours ? filter / 4 * 2 + filter % 2 : filter % 8;
        const int half = in_fours ? filter / 2 % 2 : filter / 8;
        for (int c = 0; c < f->c; c++) {
            const int64_t fragment =
                (int64_t)k / CVD_GROUP_CHANNELS * groups_of(f->c) + c / CVD_GROUP_CHANNELS;
            const int lane = column * 4 + c % 8 / 2, word = half * 2 + c / 8 % 2;
            cvd_element_put(packed, cvd_precision_storage(f->precision),
                            (size_t)(((fragment * 32 + lane) * 4 + word) * 2 + c % 2), *source++);
        }
    }
}

static void pack_expansion(void *packed, const float *source, const void *context)
{
    pack_fragments(packed, source, context, false);
}

static void pack_projection(void *packed, const float *source, const void *context)
{
    pack_fragments(packed, source, context, true);
}

static int64_t fragment_elements(const cvd_filter *filter)
{
    return (int64_t)groups_of(filter->k) * groups_of(filter->c) * (CVD_FRAGMENT_BYTES / 2);
}

cvd_packing cvd_pack_expansion(const cvd_filter *filter)
{
    return cvd_filter_packing(filter, "expansion", fragment_elements(filter), pack_expansion);
}

cvd_packing cvd_pack_projection(const cvd_filter *filter)
{
    return cvd_filter_packing(filter, "projection", fragment_elements(filter), pack_projection);
}

static void pack_group_taps(void *packed, const float *source, const void *context)
{
    const cvd_filter *f = context;
    for (int64_t k = 0; k < f->k; k++)
        for (int tap = 0; tap < f->r * f->s; tap++) {
            const int64_t word =
                (k / CVD_GROUP_CHANNELS * 8 + k % 8) * CVD_TAP_WORDS((int64_t)f->r) + tap;
            cvd_element_put(packed, cvd_precision_storage(f->precision),
                            (size_t)(word * 2 + k / 8 % 2), *source++);
        }
}

cvd_packing cvd_pack_group_taps(const cvd_filter *filter)
{
    const int group_elements = CVD_TAP_BYTES(filter->r) / 2;
    return cvd_filter_packing(filter, "group taps", (int64_t)groups_of(filter->k) * group_elements,
                              pack_group_taps);
}
