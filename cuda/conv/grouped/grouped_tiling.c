#include "conv/grouped/grouped_tiling.h"

#include "backend/element.h"
#include "base/arith.h"

enum { BUNDLES, ROWS, COLUMNS, WARPS, WARP_PIXELS }; /* a configuration's numbers */

static int bundle_count(cvd_groups groups)
{
    return (int)cvd_ceil_div(groups.filters, CVD_BUNDLE_FILTERS);
}

/* The most pieces that a block of so many bundles reads. */
static int widest_slab(cvd_groups groups, int bundles)
{
    int64_t widest = 0;
    for (int i = 0, first_piece = 0; i < bundle_count(groups); i++) {
        const cvd_bundle bundle = cvd_bundle_at(groups, i);
        if (i % bundles == 0)
            first_piece = bundle.first_piece;
        widest =
            cvd_max(widest, bundle.first_piece - first_piece + bundle.slices * CVD_SLICE_PIECES);
    }
    return (int)widest;
}

static int most_slices(cvd_groups groups)
{
    return widest_slab(groups, 1) / CVD_SLICE_PIECES;
}

cvd_grouped_tiling cvd_grouped_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                           const cvd_config *config)
{
    const cvd_conv conv = cvd_patch_conv(step);
    const cvd_groups groups = {conv.k, conv.c / conv.groups, cvd_divisor_make(conv.k / conv.groups),
                               cvd_divisor_make(cvd_piece_channels(step))};
    const int *numbers = config->numbers, bundles = numbers[BUNDLES];
    const int pieces = widest_slab(groups, bundles), slices = most_slices(groups);
    const cvd_patch_request request = {
        .rows = numbers[ROWS],
        .columns = numbers[COLUMNS],
        .taps = conv.s,
        .slabs = (int)cvd_ceil_div(bundle_count(groups), bundles),
        .pieces = pieces,
        .pixel_bytes = (pieces | 1) * CVD_PIECE_BYTES, /* eight neighbours share no bank */
        .weight_bytes = bundles * slices * conv.r * conv.s * CVD_SLICE_WEIGHT_BYTES,
        .threads = 32 * numbers[WARPS],
    };
    return (cvd_grouped_tiling){
        .patch = cvd_patch_make_tiling(&conv, &request),
        .groups = groups,
        .bundles = bundles,
        .slices = slices,
        .warp_pixels = numbers[WARP_PIXELS],
        .columns = cvd_divisor_make(numbers[COLUMNS]),
        .tensor_cores = step->precision == CVD_TF32 ? gpu->major >= 8 : step->precision != CVD_FP32,
    };
}

static cvd_patch_work work_of(const cvd_grouped_tiling *tiling)
{
    const cvd_patch_tiling *patch = &tiling->patch;
    const int bundle_warps = patch->threads / 32 / tiling->bundles,
              blocks = tiling->warp_pixels / 16;
    const int64_t pixels = (int64_t)patch->rows.tile * patch->columns.tile;
    const double turns =
        (double)cvd_ceil_div(cvd_ceil_div(pixels, tiling->warp_pixels), bundle_warps);
    const double products = (double)tiling->slices * patch->conv.r * patch->conv.s;
    return (cvd_patch_work){
        .instructions =
            turns * (products * (10 + blocks * (tiling->tensor_cores ? 5 : 72)) + blocks * 70),
        .shared_cycles = turns *
                         (products * (4 + blocks * 4 * patch->conv.stride_w) + blocks * 16) *
                         (tiling->tensor_cores ? 1 : 2),
        .registers = (tiling->tensor_cores ? 36 : 84) + blocks * 18,
    };
}

/* "tile=7x28 filters=32 warps=8 pixels=64": the last is how many pixels a warp sums at once. */
static void offer_tile(cvd_patch_search *search, int bundles, int rows, int columns)
{
    for (int pixels = 32; pixels <= 64; pixels *= 2)
        for (int warps = (int)cvd_max(bundles, 2); warps <= 8; warps *= 2) {
            cvd_config config = {.numbers = {bundles, rows, columns, warps, pixels}};
            cvd_config_print(&config, "tile=%dx%d filters=%d warps=%d pixels=%d", rows, columns,
                             bundles * CVD_BUNDLE_FILTERS, warps, pixels);
            const cvd_grouped_tiling tiling =
                cvd_grouped_make_tiling(search->step, search->gpu, &config);
            cvd_patch_offer(search, config, &tiling.patch, work_of(&tiling));
        }
}

size_t cvd_grouped_configs(const cvd_step *step, const cvd_gpu *gpu,
                           cvd_config out[CVD_MAX_CONFIGS])
{
    static const int heights[] = {1, 2, 4, 7, 10, 16}, widths[] = {16, 32};
    const cvd_conv conv = cvd_patch_conv(step);
    cvd_patch_search search = cvd_patch_search_start(step, gpu, out);
    for (int bundles = 1; bundles <= CVD_GROUPED_MAX_BUNDLES; bundles *= 2)
        for (size_t h = 0; h < CVD_COUNT(heights); h++)
            for (size_t w = 0; w < CVD_COUNT(widths); w++)
                offer_tile(&search, bundles,
                           cvd_patch_even_tile(conv.p, conv.dilation_h, 1, heights[h]),
                           cvd_patch_even_tile(conv.q, conv.dilation_w, 1, widths[w]));
    return cvd_patch_search_end(&search);
}

const char *cvd_grouped_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const cvd_conv conv = cvd_patch_conv(step);
    if (conv.groups < 2)
        return "needs two or more groups";
    const char *refusal = cvd_patch_refusal(step);
    if (refusal)
        return refusal;
    if (conv.c / conv.groups > CVD_GROUPED_MAX_WIDTH)
        return "takes groups of up to 128 channels";
    if (conv.r * conv.s > 49)
        return "takes filters of up to 49 taps";
    if (conv.c % cvd_piece_channels(step) != 0)
        return "needs a multiple of 16 bytes of input channels";
    if ((conv.k | conv.y_pitch | conv.residual_pitch) % 4 != 0)
        return "needs filters, and their pitches, in multiples of 4";
    if (step->precision == CVD_BFLOAT16 && gpu->major < 8)
        return "needs compute capability 8.0 for bf16";
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_grouped_configs(step, gpu, configs)
               ? NULL
               : "has no tile that fits shared memory and one grid";
}

/* Where a filter's weight for one byte of a slice's channels lies among the slice's weights. */
static int byte_in_slice(bool tensor_cores, int filter, int byte)
{
    const int piece = byte / CVD_PIECE_BYTES, in_piece = byte % CVD_PIECE_BYTES;
    if (!tensor_cores)
        return ((piece * 4 + filter % 4) * 4 + filter / 4) * CVD_PIECE_BYTES + in_piece;
    const int column = filter / 4 * 2 + filter % 2, half = filter / 2 % 2;
    const int lane = column * 4 + in_piece / 4;
    return ((lane * 2 + half) * 2 + piece) * 4 + in_piece % 4;
}

static void pack_bundles(void *packed, const float *source, const void *context)
{
    const cvd_grouped_filter *grouped = context;
    const cvd_filter *f = &grouped->filter;
    const cvd_groups groups = grouped->groups;
    const int size = CVD_PIECE_BYTES / groups.piece_channels.value,
              slice_bytes = CVD_SLICE_PIECES * CVD_PIECE_BYTES;
    const int64_t taps = (int64_t)f->r * f->s, slices = most_slices(groups);
    for (int k = 0; k < f->k; k++) {
        const int bundle = k / CVD_BUNDLE_FILTERS, group = k / groups.group_filters.value;
        const int skipped = cvd_bundle_at(groups, bundle).first_piece * groups.piece_channels.value;
        for (int c = 0; c < f->c; c++) {
            const int byte = (group * f->c + c - skipped) * size;
            const int64_t first = (bundle * slices + byte / slice_bytes) * taps;
            const int place =
                byte_in_slice(grouped->tensor_cores, k % CVD_BUNDLE_FILTERS, byte % slice_bytes);
            for (int64_t tap = 0; tap < taps; tap++, source++)
                cvd_element_put(packed, cvd_precision_storage(f->precision),
                                (size_t)(((first + tap) * CVD_SLICE_WEIGHT_BYTES + place) / size),
                                f->precision == CVD_TF32 ? cvd_round_to_tf32(*source) : *source);
        }
    }
}

cvd_packing cvd_pack_bundles(const cvd_grouped_filter *grouped)
{
    const cvd_filter *f = &grouped->filter;
    const cvd_groups groups = grouped->groups;
    const int64_t bundles = cvd_round_up(bundle_count(groups), CVD_GROUPED_MAX_BUNDLES);
    const int64_t pieces =
        bundles * most_slices(groups) * f->r * f->s * (CVD_SLICE_WEIGHT_BYTES / CVD_PIECE_BYTES);
    return cvd_filter_packing(f, grouped->tensor_cores ? "bundle fragments" : "bundles",
                              pieces * groups.piece_channels.value, pack_bundles);
}
