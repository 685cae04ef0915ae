#include "conv/winograd/tiling.h"

#include "base/arith.h"
#include "common/slices.h"
#include "conv/winograd/transforms.h"

#include <string.h>

enum {
    MOST_POINTS = 6,
    MOST_TAPS = 5,
    LEAST_CHANNELS = 16,
    MOST_CHANNEL_PAIRS = 2048 * 1024,
    /* Six points magnify the rounding of the sum over channels: the worst of 8,000 outputs errs by
     * 1.1e-5 at 512 channels and by 1.8e-5 at 1,024, where fp32 allows 2e-5. */
    MOST_FP32_CHANNELS = 512,
    CONFIGS_PER_SIZE = 2,
};

/* A configuration's numbers follow the GEMM's two. */
enum { OUTPUTS = 2, SLICE_TILES };

static bool is_accurate(const cvd_step *step, const cvd_conv *conv, int outputs)
{
    return step->precision != CVD_FP32 || outputs + conv->r - 1 < MOST_POINTS ||
           conv->c <= MOST_FP32_CHANNELS;
}

const char *cvd_winograd_refusal(const cvd_step *step)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (conv.r != conv.s || (conv.r != 3 && conv.r != 5))
        return "needs a 3x3 or 5x5 filter";
    if (conv.stride_h > 1 || conv.stride_w > 1 || conv.dilation_h > 1 || conv.dilation_w > 1)
        return "needs stride and dilation 1";
    if (conv.groups != 1)
        return "does not take groups";
    if (conv.c < LEAST_CHANNELS || conv.k < LEAST_CHANNELS)
        return "needs 16 channels and 16 filters to repay its transforms";
    if ((int64_t)conv.c * conv.k > MOST_CHANNEL_PAIRS)
        return "its transformed filters would be too large";
    return is_accurate(step, &conv, 2) ? NULL
                                       : "5x5 over more than 512 channels misses fp32's error";
}

static size_t tile_bytes(const cvd_winograd_tiling *tiling, int channels)
{
    return sizeof(float) * (size_t)(tiling->points * tiling->points) * (size_t)channels;
}

static cvd_winograd_tiling lay_out(const cvd_conv *conv, int outputs, int64_t slice_tiles)
{
    cvd_winograd_tiling tiling = {.conv = *conv,
                                  .outputs = outputs,
                                  .points = outputs + conv->r - 1,
                                  .tiles_down = (int)cvd_ceil_div(conv->p, outputs),
                                  .tiles_across = (int)cvd_ceil_div(conv->q, outputs),
                                  .channels = (int)cvd_round_up(conv->c, 4),
                                  .filters = (int)cvd_round_up(conv->k, 4),
                                  .slice_tiles = slice_tiles};
    tiling.tiles = (int64_t)conv->n * tiling.tiles_down * tiling.tiles_across;
    tiling.products_offset = cvd_slice_bytes(slice_tiles, tile_bytes(&tiling, tiling.channels));
    tiling.partials_offset =
        tiling.products_offset + cvd_slice_bytes(slice_tiles, tile_bytes(&tiling, tiling.filters));
    return tiling;
}

static cvd_gemm_problem gemm_problem(const cvd_winograd_tiling *tiling)
{
    const int groups = tiling->points * tiling->points;
    cvd_conv conv = {.n = (int)tiling->slice_tiles, .groups = groups};
    conv.c = conv.x_pitch = groups * tiling->channels;
    conv.k = conv.y_pitch = groups * tiling->filters;
    conv.h = conv.w = conv.p = conv.q = conv.r = conv.s = 1;
    conv.stride_h = conv.stride_w = conv.dilation_h = conv.dilation_w = 1;
    return (cvd_gemm_problem){conv, CVD_FP32, false};
}

/* "F(4,3) tile=128x64 split=1 slices=2": the transform, the GEMM's configuration, and the slices.
 */
static void offer(cvd_config_list *list, const cvd_step *step, const cvd_gpu *gpu,
                  const cvd_winograd_tiling *tiling)
{
    const cvd_gemm_problem problem = gemm_problem(tiling);
    const double slices = (double)cvd_ceil_div(tiling->tiles, tiling->slice_tiles);
    const double transforms_s =
        cvd_step_bytes(step) / CVD_GPU_MEMORY_BYTES_PER_S +
        slices * (3 * CVD_GPU_LAUNCH_S + cvd_slice_pass_s(tiling->partials_offset));
    cvd_config gemms[CVD_GEMM_MAX_CONFIGS];
    const size_t count = cvd_gemm_configs(&problem, gpu, gemms);
    for (size_t i = 0; i < count; i++) {
        cvd_config config = {.numbers = {gemms[i].numbers[0],
                                         gemms[i].numbers[1], [OUTPUTS] = tiling->outputs,
                                         [SLICE_TILES] = (int)tiling->slice_tiles},
                             .workspace_bytes = gemms[i].workspace_bytes + tiling->partials_offset,
                             .estimate_s = transforms_s + slices * gemms[i].estimate_s};
        cvd_config_print(&config, "F(%d,%d) %s slices=%.0f", tiling->outputs, tiling->conv.r,
                         gemms[i].text, slices);
        cvd_config_rank(list, &config);
    }
}

size_t cvd_winograd_configs(const cvd_step *step, const cvd_gpu *gpu,
                            cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    size_t count = 0;
    for (int outputs = 2; outputs + conv.r - 1 <= MOST_POINTS; outputs += 2) {
        if (!is_accurate(step, &conv, outputs))
            continue;
        const cvd_winograd_tiling one = lay_out(&conv, outputs, 1);
        int64_t sizes[CVD_SLICE_SIZES];
        const int size_count =
            cvd_slice_sizes(one.tiles, tile_bytes(&one, one.channels + one.filters), sizes);
        cvd_config_list list = {
            out + count, 0, cvd_gemm_fma_is_outrun(step->precision, gpu) ? 1 : CONFIGS_PER_SIZE};
        for (int i = 0; i < size_count; i++) {
            const cvd_winograd_tiling tiling = lay_out(&conv, outputs, sizes[i]);
            offer(&list, step, gpu, &tiling);
        }
        count += list.count;
    }
    return count;
}

cvd_winograd_tiling cvd_winograd_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return lay_out(&conv, config->numbers[OUTPUTS], config->numbers[SLICE_TILES]);
}

cvd_gemm_tiling cvd_winograd_gemm(const cvd_winograd_tiling *tiling, const cvd_config *config)
{
    const cvd_gemm_problem problem = gemm_problem(tiling);
    return cvd_gemm_make_tiling(&problem, config);
}

/* Where the weights lie does not depend on the GEMM's tile or split. */
static cvd_gemm_tiling any_gemm(const cvd_winograd_tiling *tiling)
{
    return cvd_winograd_gemm(tiling, &(cvd_config){.numbers = {0, 1}});
}

typedef struct {
    int points, taps;
    double at[MOST_POINTS][MOST_TAPS];
} filter_matrix;

/* Row i evaluates a filter at point i, and divides by that point's distances from the others. */
static filter_matrix make_filter_matrix(int points, int taps)
{
    const double near = points == 4 ? 1 : CVD_WINOGRAD_NEAR;
    const double finite[MOST_POINTS - 1] = {0, near, -near, CVD_WINOGRAD_FAR, -CVD_WINOGRAD_FAR};
    filter_matrix g = {.points = points, .taps = taps};
    for (int i = 0; i < points - 1; i++) {
        double term = 1;
        for (int j = 0; j < points - 1; j++)
            term /= i == j ? 1 : finite[i] - finite[j];
        for (int tap = 0; tap < taps; tap++) {
            g.at[i][tap] = term;
            term *= finite[i];
        }
    }
    g.at[points - 1][taps - 1] = 1;
    return g;
}

/* Writes G filter G^T, with point_stride floats from one point to the next. */
static void transform_filter(float *to, int64_t point_stride, const float *filter,
                             const filter_matrix *g)
{
    for (int i = 0; i < g->points; i++) {
        double row[MOST_TAPS] = {0};
        for (int r = 0; r < g->taps; r++)
            for (int s = 0; s < g->taps; s++)
                row[s] += g->at[i][r] * filter[r * g->taps + s];
        for (int j = 0; j < g->points; j++, to += point_stride) {
            double sum = 0;
            for (int s = 0; s < g->taps; s++)
                sum += row[s] * g->at[j][s];
            *to = (float)sum;
        }
    }
}

static void pack_filters(void *packed, const float *source, const void *context)
{
    const cvd_winograd_tiling *tiling = context;
    const cvd_conv *conv = &tiling->conv;
    const cvd_gemm_tiling gemm = any_gemm(tiling);
    const filter_matrix g = make_filter_matrix(tiling->points, conv->r);
    const int64_t point_stride = cvd_gemm_weight_index(&gemm, 1, 0, 0);
    /* The points lie a power of two apart and would evict each other from the cache, so a panel's
     * row is gathered here and then written whole. */
    float rows[MOST_POINTS * MOST_POINTS][CVD_GEMM_PANEL_FILTERS];
    for (int first = 0; first < conv->k; first += CVD_GEMM_PANEL_FILTERS)
        for (int c = 0; c < conv->c; c++) {
            const int64_t count = cvd_min(CVD_GEMM_PANEL_FILTERS, conv->k - first);
            for (int64_t k = 0; k < count; k++)
                transform_filter(&rows[0][k], CVD_GEMM_PANEL_FILTERS,
                                 source + ((first + k) * conv->c + c) * conv->r * conv->s, &g);
            float *to = (float *)packed + cvd_gemm_weight_index(&gemm, 0, first, c);
            for (int point = 0; point < g.points * g.points; point++)
                memcpy(to + point * point_stride, rows[point], (size_t)count * sizeof *to);
        }
}

cvd_packing cvd_pack_winograd(const cvd_winograd_tiling *tiling, const float *weights)
{
    const cvd_gemm_tiling gemm = any_gemm(tiling);
    return cvd_packing_make(weights, cvd_gemm_weight_bytes(&gemm), pack_filters, tiling,
                            "Winograd panels, %d points", tiling->points);
}
