#include "conv/grouped/banded_tiling.h"

#include "backend/element.h"
#include "base/arith.h"

#include <stdio.h>

enum { SPAN = CVD_BANDED_SPAN, ELEMENT_BYTES = 2, LEAST_WIDTH = 7 };

/* The shift is taken only where it widens the band by no span. */
static cvd_band band_of(const cvd_conv *conv)
{
    const int spans = (int)cvd_ceil_div(conv->s + SPAN - 1, SPAN);
    const int shift = (SPAN - conv->pad_left % SPAN) % SPAN;
    return (cvd_band){spans, shift + conv->s + SPAN - 1 <= spans * SPAN ? shift : 0};
}

static int channel_weights(int rows, cvd_band band)
{
    return CVD_BANDED_LEAD + rows * cvd_band_pitch(band.spans);
}

cvd_banded_tiling cvd_banded_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_conv conv = cvd_patch_conv(step);
    const cvd_band band = band_of(&conv);
    const int tile = config->numbers[0];
    const cvd_patch_request request = {
        .rows = tile,
        .columns = tile,
        .taps = (band.spans - 1) * SPAN + 1,
        .slabs = conv.c / CVD_BANDED_CHANNELS,
        .pieces = 1,
        .weight_bytes = CVD_BANDED_CHANNELS * channel_weights(conv.r, band) * ELEMENT_BYTES,
        .threads = 32 * CVD_BANDED_CHANNELS,
    };
    cvd_patch_tiling patch = cvd_patch_make_tiling(&conv, &request);
    const int64_t width = cvd_round_up((conv.pad_left + band.shift) % SPAN + conv.w, SPAN);
    patch.rows.patch = (int)cvd_round_up(cvd_min(patch.rows.patch, conv.h), tile / 8);
    patch.columns.patch = (int)cvd_min(patch.columns.patch, width);
    patch.row_bytes = patch.columns.patch * ELEMENT_BYTES + 16; /* eight rows share no bank */
    const int plane_bytes = patch.rows.patch * patch.row_bytes;
    const int input_bytes =
        patch.weight_bytes + CVD_BANDED_ZERO_BYTES + CVD_BANDED_CHANNELS * plane_bytes;
    const int sum_bytes =
        CVD_BANDED_CHANNELS * tile * cvd_banded_sum_pitch(tile) * (int)sizeof(float);
    patch.shared_bytes = (int)cvd_max(input_bytes, sum_bytes);
    return (cvd_banded_tiling){patch, band, plane_bytes};
}

static cvd_patch_work work_of(const cvd_banded_tiling *tiling)
{
    const cvd_patch_tiling *patch = &tiling->patch;
    const int tile = patch->rows.tile, spans = patch->columns.patch / SPAN;
    const double rows = (double)cvd_min(patch->conv.r, tile + patch->conv.h);
    const int products = tile / SPAN * (tile / 8) * (int)cvd_min(spans, tiling->band.spans);
    const int weight_loads = 4 * tiling->band.spans - 2, edge_cycles = tile * tile / 4;
    /* A product occupies its scheduler's tensor core for about three cycles. */
    return (cvd_patch_work){
        .instructions = rows * (3 * products + 2 * weight_loads + 10) + 12 * tile,
        .shared_cycles = rows * (weight_loads + 2 * spans) + edge_cycles,
        .registers = tile == SPAN ? 64 : 128,
    };
}

size_t cvd_banded_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS])
{
    cvd_patch_search search = cvd_patch_search_start(step, gpu, out);
    for (int tile = SPAN; tile <= 2 * SPAN; tile *= 2) {
        cvd_config config = {.numbers = {tile}};
        cvd_config_print(&config, "tile=%dx%d", tile, tile);
        const cvd_banded_tiling tiling = cvd_banded_make_tiling(step, &config);
        cvd_patch_offer(&search, config, &tiling.patch, work_of(&tiling));
    }
    return cvd_patch_search_end(&search);
}

const char *cvd_banded_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const cvd_conv conv = cvd_patch_conv(step);
    const char *refusal = cvd_patch_depthwise_refusal(step);
    if (refusal)
        return refusal;
    if (step->precision != CVD_FP16 && (step->precision != CVD_BFLOAT16 || gpu->major < 8))
        return "needs fp16, or bf16 and compute capability 8.0";
    if (conv.s < LEAST_WIDTH)
        return "takes filters at least 7 wide";
    if (conv.stride_h > 1 || conv.stride_w > 1 || conv.dilation_h > 1 || conv.dilation_w > 1)
        return "takes no stride or dilation";
    if ((conv.k | conv.y_pitch | conv.residual_pitch) % CVD_BANDED_CHANNELS != 0)
        return "needs channels, and their pitches, in multiples of 8";
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_banded_configs(step, gpu, configs) ? NULL : "needs more blocks than a grid holds";
}

static void pack_bands(void *packed, const float *source, const void *context)
{
    const cvd_banded_filter *banded = context;
    const cvd_filter *f = &banded->filter;
    for (int64_t k = 0; k < f->k; k++)
        for (int r = 0; r < f->r; r++) {
            const int64_t first = k * channel_weights(f->r, banded->band) +
                                  channel_weights(r, banded->band) + banded->band.shift;
            for (int s = 0; s < f->s; s++)
                cvd_element_put(packed, cvd_precision_storage(f->precision), (size_t)(first + s),
                                *source++);
        }
}

cvd_packing cvd_pack_bands(const cvd_banded_filter *banded)
{
    const cvd_filter *f = &banded->filter;
    char name[32];
    snprintf(name, sizeof name, "bands shifted by %d", banded->band.shift);
    return cvd_filter_packing(f, name, (int64_t)f->k * channel_weights(f->r, banded->band),
                              pack_bands);
}
