#include "conv/hopper/stem/tiling.h"

#include "base/arith.h"

#include <math.h>

enum { WIDTH, ROWS, TWINS }; /* a configuration's numbers */

static const char *pool_refusal(const cvd_step *step, const cvd_epilogue *epilogue)
{
    const cvd_node *node = &step->nodes[epilogue->next_node];
    if (step->node_count != epilogue->next_node + 1 || node->operation.op != CVD_OP_MAX_POOL ||
        node->inputs[0] != epilogue->output ||
        step->values[epilogue->output].role != CVD_VALUE_INNER)
        return "fuses only a common activation, and a max pool that is the sole reader";
    const cvd_conv pool = cvd_node_conv(step, node);
    if (pool.r > 4 || pool.s > 4 || pool.stride_h > 4 || pool.stride_w > 4 ||
        pool.dilation_h != 1 || pool.dilation_w != 1)
        return "fuses pools of up to 4x4, with a stride of up to 4 and no dilation";
    return NULL;
}

static bool quants_only_its_pool(const cvd_step *step, const cvd_conv *conv)
{
    const cvd_node *last = &step->nodes[step->node_count - 1];
    bool only = last->operation.op == CVD_OP_MAX_POOL && conv->stride_w <= 2;
    for (int v = 0; v < step->value_count; v++)
        only &= v == last->output || !cvd_dtype_is_quantised(step->values[v].view.type);
    return only;
}

const char *cvd_stem_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const cvd_epilogue epilogue = cvd_gpu_epilogue_at(step, 0);
    const cvd_conv conv = cvd_epilogue_conv(step, 0, &epilogue);
    const cvd_view *y = cvd_node_output(step, &step->nodes[step->node_count - 1]);
    if (conv.c > 4 || conv.groups != 1 || conv.residual_pitch)
        return "takes up to 4 channels, with no groups and no residual";
    if (!cvd_gpu_is_hopper(gpu))
        return "needs a Hopper GPU";
    if (step->precision == CVD_FP32)
        return "tensor cores have no fp32 arithmetic";
    if (cvd_precision_is_quantised(step->precision) && !quants_only_its_pool(step, &conv))
        return "multiplies in fp16, and quantises only after a max pool, at strides of up to 2";
    if (conv.r > 7 || conv.s > 8 || conv.dilation_h != 1 || conv.dilation_w != 1)
        return "takes filters of up to 7x8, with no dilation";
    if (cvd_max(conv.stride_h, conv.stride_w) > (conv.r <= 4 && conv.s <= 4 ? 4 : 2))
        return "takes strides of up to 2, or up to 4 with filters of up to 4x4";
    if ((conv.k | y->strides[CVD_W]) * (int64_t)cvd_dtype_bytes(y->type) % 16 != 0)
        return "writes 16 bytes of filters at a time";
    if (cvd_conv_pixels(&conv) * cvd_ceil_div(conv.k, CVD_STEM_FILTERS) > INT32_MAX)
        return "counts its tiles in 31 bits";
    return step->node_count > epilogue.next_node ? pool_refusal(step, &epilogue) : NULL;
}

/* The convolution rows behind one block's pooled rows. */
static int conv_rows(const cvd_stem_tiling *tiling)
{
    return (tiling->tile_rows - 1) * tiling->pool.stride_h + tiling->pool.r;
}

/* A cell of floats is twice as large, and lies in two planes. */
static int planes(const cvd_step *step)
{
    return step->precision == CVD_TF32 ? 2 : 1;
}

static cvd_stem_form form_of(const cvd_conv *conv, int twins)
{
    if (conv->stride_w > 2)
        return (cvd_stem_form){4, 1, 1, 2};
    if (twins == 2)
        return conv->r <= 5 && conv->s <= 4 ? (cvd_stem_form){5, 1, 2, 1}
                                            : (cvd_stem_form){8, 2, 2, 1};
    return conv->r <= 3 && conv->s <= 4 ? (cvd_stem_form){3, 1, 1, 1} : (cvd_stem_form){7, 2, 1, 1};
}

static bool can_twin(const cvd_step *step)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return cvd_step_is_conv_and_epilogue(step) && planes(step) == 1 &&
           conv.k <= CVD_STEM_FILTERS / 2 && conv.stride_w <= 2 && conv.r + conv.stride_h <= 8;
}

/* Fills in all but the tiles. */
static cvd_stem_tiling describe(const cvd_step *step, int twins)
{
    cvd_stem_tiling tiling = {.epilogue = cvd_gpu_epilogue_at(step, 0)};
    cvd_conv *conv = &tiling.conv;
    *conv = cvd_epilogue_conv(step, 0, &tiling.epilogue);
    tiling.output_rows = conv->p;
    conv->r += (twins - 1) * conv->stride_h;
    conv->stride_h *= twins;
    conv->p = (int)cvd_ceil_div(conv->p, twins);
    tiling.form = form_of(conv, twins);
    tiling.pool = (cvd_conv){.p = conv->p,
                             .q = conv->q,
                             .r = 1,
                             .s = 1,
                             .stride_h = 1,
                             .stride_w = 1,
                             .y_pitch = conv->y_pitch};
    if (tiling.epilogue.next_node == step->node_count)
        return tiling;

    const cvd_node *pool = &step->nodes[tiling.epilogue.next_node];
    tiling.pool = cvd_node_conv(step, pool);
    tiling.output_rows = tiling.pool.p;
    cvd_epilogue_take(&tiling.epilogue, pool); /* a clamp keeps order, so it may follow the pool */
    return tiling;
}

cvd_stem_tiling cvd_stem_make_tiling(const cvd_step *step, const cvd_config *config)
{
    cvd_stem_tiling tiling = describe(step, config->numbers[TWINS]);
    const cvd_conv *conv = &tiling.conv, *pool = &tiling.pool;
    const int width = tiling.width = config->numbers[WIDTH];
    tiling.tile_rows = config->numbers[ROWS];
    tiling.tile_columns = conv->q <= width ? pool->q : (width - pool->s) / pool->stride_w + 1;
    tiling.row_tiles = (int)cvd_ceil_div(pool->p, tiling.tile_rows);
    tiling.column_tiles = (int)cvd_ceil_div(pool->q, tiling.tile_columns);
    tiling.filter_tiles = (int)cvd_ceil_div(conv->k, CVD_STEM_FILTERS);
    tiling.grid = conv->n * tiling.row_tiles * tiling.column_tiles * tiling.filter_tiles;

    const int patch_rows = (conv_rows(&tiling) - 1) * conv->stride_h + tiling.form.rows;
    tiling.patch_offset = width * CVD_STEM_LINE_PITCH(2 * planes(step));
    tiling.shared_bytes = tiling.patch_offset + patch_rows * tiling.form.lines * planes(step) *
                                                    (width + CVD_STEM_SPARE_CELLS) *
                                                    CVD_STEM_CELL_BYTES;
    /* compute-sanitizer takes an operand to be 32 bytes a row, though these rows overlap by half.
     */
    tiling.shared_bytes += width * CVD_STEM_CELL_BYTES;
    return tiling;
}

static double estimate_s(const cvd_step *step, const cvd_gpu *gpu, const cvd_stem_tiling *tiling)
{
    const int products = planes(step) * tiling->form.rows * tiling->form.slices;
    const double busy_cycles = conv_rows(tiling) * tiling->width * (8.5 + 0.32 * products);
    /* A block alone also waits for its loads, unless other blocks fill those gaps. */
    const double alone_cycles = 1500 + 1.45 * busy_cycles;
    const double blocks = cvd_gpu_busiest_blocks(gpu, tiling->grid);
    const double at_once = fmin(3, cvd_gpu_blocks_by_memory(tiling->shared_bytes));
    const double cycles = alone_cycles + (blocks - 1) * fmax(busy_cycles, alone_cycles / at_once);
    return fmax(CVD_GPU_LAUNCH_S + cycles / CVD_GPU_CLOCK_HZ,
                cvd_gpu_streaming_s(cvd_step_bytes(step)));
}

static bool is_worth_racing(const cvd_step *step, const cvd_stem_tiling *tiling)
{
    /* In tf32 the filters leave too few registers for the wide tile, and two lines of it have more
     * cells than a block has threads. */
    if (tiling->width == CVD_STEM_WIDE &&
        (tiling->conv.q <= CVD_STEM_NARROW || planes(step) > 1 || tiling->form.lines > 1))
        return false;
    return tiling->tile_rows <= tiling->pool.p &&
           cvd_gpu_blocks_by_memory(tiling->shared_bytes) > 0;
}

/* "width=112 rows=5": a block's columns and output rows. "twins" works on two rows at once. */
size_t cvd_stem_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS])
{
    static const int widths[] = {CVD_STEM_NARROW, CVD_STEM_WIDE};
    static const int heights[] = {1, 2, 3, 4, 5, 6, 7, 10, 14};
    size_t count = 0;
    for (int twins = 1; twins <= 1 + can_twin(step); twins++)
        for (size_t w = 0; w < CVD_COUNT(widths); w++)
            for (size_t h = 0; h < CVD_COUNT(heights); h++) {
                cvd_config config = {.numbers = {widths[w], heights[h], twins}};
                const cvd_stem_tiling tiling = cvd_stem_make_tiling(step, &config);
                if (!is_worth_racing(step, &tiling))
                    continue;
                config.estimate_s = estimate_s(step, gpu, &tiling);
                cvd_config_print(&config, "width=%d rows=%d%s", widths[w], heights[h] * twins,
                                 twins > 1 ? " twins" : "");
                out[count++] = config;
            }
    return count;
}
