#include "conv/hopper/fused_gemm.h"

#include "backend/element.h"
#include "base/arith.h"
#include "common/gpu.h"

static int block_channels(const cvd_filter *filter)
{
    return CVD_TILE_ROW_BYTES / (int)cvd_dtype_bytes(cvd_filter_type(filter));
}

static int band_filters(const cvd_filter *filter)
{
    return cvd_precision_is_quantised(filter->precision) ? CVD_QUANT_BAND : block_channels(filter);
}

int cvd_fused_gemm_band(const cvd_fused_gemm *gemm)
{
    return band_filters(&gemm->sources[0].filter);
}

/* The node behind an inner value, if it is of this operation and has no ReLU or quantisation. */
static const cvd_node *plain_producer(const cvd_step *step, int value, cvd_op op)
{
    if (value == CVD_NO_VALUE || step->values[value].role != CVD_VALUE_INNER ||
        cvd_dtype_is_quantised(step->values[value].view.type))
        return NULL;
    const cvd_node *node = cvd_step_producer(step, value);
    return node->operation.op == op && node->operation.activation == CVD_ACTIVATION_NONE ? node
                                                                                         : NULL;
}

static void add_source(cvd_fused_gemm *gemm, const cvd_step *step, const cvd_node *node,
                       cvd_conv conv, int value, int first_channel)
{
    const cvd_view *view = &step->values[value].view;
    conv.c = (int)view->dims[CVD_C];
    conv.x_pitch = (int)view->strides[CVD_W];
    const cvd_filter filter = cvd_node_filter(step, node);
    gemm->sources[gemm->source_count++] =
        (cvd_source){value, conv, filter, first_channel,
                     .blocks = (int)cvd_ceil_div(conv.c, block_channels(&filter))};
}

static bool has_pixels_of(const cvd_view *view, const cvd_conv *conv)
{
    return view->dims[CVD_N] == conv->n && view->dims[CVD_H] == conv->h &&
           view->dims[CVD_W] == conv->w;
}

static bool take_concat(cvd_fused_gemm *gemm, const cvd_step *step, const cvd_node *node,
                        const cvd_conv *conv)
{
    const cvd_node *concat = plain_producer(step, node->inputs[0], CVD_OP_CONCAT);
    if (!concat || concat->operation.concat.run || concat->input_count > CVD_MAX_SOURCES ||
        !cvd_conv_is_pointwise(conv))
        return false;
    for (int i = 0; i < concat->input_count; i++)
        if (!has_pixels_of(cvd_node_input(step, concat, i), conv))
            return false;
    for (int i = 0, channel = 0; i < concat->input_count; i++) {
        add_source(gemm, step, node, *conv, concat->inputs[i], channel);
        channel += gemm->sources[i].conv.c;
    }
    gemm->nodes |= 1U << (concat - step->nodes);
    return true;
}

static void take_projection(cvd_fused_gemm *gemm, const cvd_step *step, const cvd_node *adder)
{
    const cvd_node *node = plain_producer(step, gemm->epilogue.residual, CVD_OP_CONV);
    if (!node || node->input_count > 1 || cvd_epilogue_activates(&gemm->epilogue))
        return;
    if (!adder->tied &&
        (cvd_node_is_quantised_conv(step, adder) || cvd_node_is_quantised_conv(step, node)))
        return;
    const cvd_conv conv = cvd_node_conv(step, node);
    if (conv.r != 1 || conv.s != 1 || conv.groups != 1 || conv.pad_top || conv.pad_left ||
        conv.pad_bottom || conv.pad_right)
        return;
    add_source(gemm, step, node, conv, node->inputs[0], 0);
    gemm->projection_bias = node->bias;
    gemm->epilogue.residual = CVD_NO_VALUE;
    gemm->sources[0].conv.residual_pitch = 0;
    gemm->nodes |= 1U << (node - step->nodes);
}

bool cvd_fused_gemm_giving(const cvd_step *step, int value, cvd_fused_gemm *out)
{
    for (int i = 0; i < step->node_count; i++) {
        const cvd_node *node = &step->nodes[i];
        if (!cvd_op_convolves(node->operation.op))
            continue;
        const cvd_epilogue epilogue = cvd_gpu_epilogue_at(step, i);
        if (epilogue.output != value)
            continue;
        const cvd_conv conv = cvd_epilogue_conv(step, i, &epilogue);
        *out =
            (cvd_fused_gemm){.epilogue = epilogue, .nodes = (1U << epilogue.next_node) - (1U << i)};
        if (!take_concat(out, step, node, &conv)) {
            add_source(out, step, node, conv, node->inputs[0], 0);
            take_projection(out, step, node);
        }
        const cvd_view *x = cvd_node_input(step, node, 0);
        out->input = (cvd_quantisation){x->type, x->scale};
        out->quantised = cvd_precision_is_quantised(step->precision);
        out->requant = cvd_epilogue_requantisation(step, &out->epilogue, x->type);
        return true;
    }
    return false;
}

bool cvd_step_fused_gemm(const cvd_step *step, cvd_fused_gemm *out)
{
    if (!cvd_fused_gemm_giving(step, step->nodes[step->node_count - 1].output, out) ||
        out->nodes != (1U << step->node_count) - 1)
        return false;
    for (int i = 0; i < out->source_count; i++)
        if (step->values[out->sources[i].value].role != CVD_VALUE_INPUT)
            return false;
    const int residual = out->epilogue.residual;
    return residual == CVD_NO_VALUE || step->values[residual].role == CVD_VALUE_INPUT;
}

static int64_t source_steps(const cvd_source *source)
{
    return cvd_conv_taps(&source->conv) * source->blocks;
}

int64_t cvd_fused_gemm_steps(const cvd_fused_gemm *gemm)
{
    int64_t steps = 0;
    for (int i = 0; i < gemm->source_count; i++)
        steps += source_steps(&gemm->sources[i]);
    return steps;
}

/* The tile row whose accumulators come out as filter k. */
static int64_t tile_row(int64_t k, int block)
{
    const int64_t lane = k % block * 4 / block, in_run = k % block - lane * (block / 4);
    return k - k % block + in_run / 2 * 8 + lane * 2 + in_run % 2;
}

/* Where a channel lies among a step's, when the input comes from a GEMM's sums. */
static int64_t place_from_sums(int c, const cvd_filter *filter)
{
    if (!cvd_precision_is_quantised(filter->precision))
        return tile_row(c, band_filters(filter));
    return c / CVD_QUANT_BAND * CVD_QUANT_BAND + c % 16 / 4 * 16 + c % CVD_QUANT_BAND / 16 * 4 +
           c % 4;
}

static int64_t column_of(const cvd_fused_gemm *gemm, int64_t k)
{
    const int phases = gemm->phases;
    return phases ? k % phases * (gemm->sources[0].conv.k / phases) + k / phases : k;
}

/* The tap of the filter, as that is stored, which a step multiplies. */
static int64_t tap_of(const cvd_source *source, int64_t step)
{
    const int64_t index = step / source->blocks, planes = cvd_conv_depth_taps(&source->conv);
    return index % planes * source->conv.r * source->conv.s + index / planes;
}

static void pack_source(void *packed, int64_t first_step, const cvd_fused_gemm *gemm,
                        const cvd_source *source, bool from_sums)
{
    const cvd_filter f = source->filter;
    const cvd_dtype type = cvd_filter_type(&f);
    const int block = block_channels(&f), band = band_filters(&f), run = source->unfolded_taps;
    const int64_t rows = cvd_swizzled_rows(f.k), taps = (int64_t)f.r * f.s;
    int64_t places[CVD_TILE_ROW_BYTES] = {0};
    for (int c = 0; c < block; c++)
        places[c] = from_sums ? place_from_sums(c, &f) : c;
    for (int64_t k = 0; k < f.k; k++) {
        /* The swizzle moves 16-byte piece i of a row to place i ^ (row % 8). */
        const int64_t row = tile_row(column_of(gemm, k), band), swizzle = row % 8 * (block / 8);
        for (int64_t step = 0; step < source_steps(source); step++) {
            const int64_t tap = tap_of(source, step), first = step % source->blocks * block;
            const float *from = f.weights + (k * f.c + source->first_channel) * taps;
            const int64_t to = ((first_step + step) * rows + row) * block;
            for (int64_t c = 0; c < cvd_min(block, source->conv.c - first); c++) {
                const int64_t channel = first + c, within = run ? channel % run : 0;
                const float stored =
                    from[(channel - within) * taps + tap * cvd_max(run, 1) + within];
                const float weight = f.scales ? stored / f.scales[k] : stored;
                cvd_element_put(packed, type, (size_t)(to + (places[c] ^ swizzle)),
                                f.precision == CVD_TF32 ? cvd_round_to_tf32(weight) : weight);
            }
        }
    }
}

static void pack_sources(void *packed, const cvd_fused_gemm *gemm, bool from_sums)
{
    int64_t step = 0;
    for (int i = 0; i < gemm->source_count; i++) {
        pack_source(packed, step, gemm, &gemm->sources[i], from_sums && i == 0);
        step += source_steps(&gemm->sources[i]);
    }
}

static void pack_in_order(void *packed, const float *source, const void *gemm)
{
    (void)source;
    pack_sources(packed, gemm, false);
}

static void pack_from_sums(void *packed, const float *source, const void *gemm)
{
    (void)source;
    pack_sources(packed, gemm, true);
}

static const char *order_name(const cvd_fused_gemm *gemm)
{
    return gemm->phases ? "phases" : gemm->sources[0].unfolded_taps ? "unfolded" : "tiles";
}

/* A layer has one concat or projection at most, so the number of sources tells its layouts apart.
 */
cvd_packing cvd_pack_fused_gemm(const cvd_fused_gemm *gemm, bool from_sums)
{
    const cvd_filter *filter = &gemm->sources[0].filter;
    /* A ragged last tile reads on past the last filter, into columns that are never stored. */
    const int64_t rows =
        cvd_fused_gemm_steps(gemm) * cvd_swizzled_rows(filter->k) + CVD_WIDEST_TILE;
    return cvd_packing_make(filter->weights, (size_t)rows * CVD_TILE_ROW_BYTES,
                            from_sums ? pack_from_sums : pack_in_order, gemm, "%s of %d%s%s %s",
                            order_name(gemm), gemm->source_count,
                            gemm->projection_bias ? " projected" : "",
                            from_sums ? " from sums" : "", cvd_precision_name(filter->precision));
}

static void pack_bias(void *packed, const float *bias, const void *context)
{
    const cvd_fused_gemm *gemm = context;
    float *sums = packed;
    for (int k = 0; k < gemm->sources[0].conv.k; k++)
        sums[column_of(gemm, k)] =
            gemm->projection_bias ? bias[k] + gemm->projection_bias[k] : bias[k];
}

static void pack_gains_and_biases(void *packed, const float *bias, const void *context)
{
    const cvd_fused_gemm *gemm = context;
    const cvd_filter *filter = &gemm->sources[0].filter;
    const double factor = gemm->requant.before_activation;
    float *terms = packed;
    for (int k = 0; k < filter->k; k++) {
        const double sum = bias[k] + (gemm->projection_bias ? gemm->projection_bias[k] : 0);
        float *pair = terms + 2 * tile_row(k, CVD_QUANT_BAND);
        pair[0] = (float)(factor * gemm->input.scale * (filter->scales ? filter->scales[k] : 1));
        pair[1] = (float)(factor * sum);
    }
}

cvd_packing cvd_pack_fused_gemm_bias(const cvd_fused_gemm *gemm)
{
    const int64_t count = cvd_round_up(gemm->sources[0].conv.k, CVD_WIDEST_TILE);
    return cvd_packing_make(
        gemm->epilogue.bias, (size_t)count * (gemm->quantised ? 2 : 1) * sizeof(float),
        gemm->quantised ? pack_gains_and_biases : pack_bias, gemm, "%s bias%s times %a",
        order_name(gemm), gemm->projection_bias ? " projected" : "",
        gemm->requant.before_activation);
}
