/* The plans and packings of the depthwise and grouped kernels, read as those kernels read them. */
#include "backend/cases.h"
#include "backend/element.h"
#include "base/arith.h"
#include "conv/grouped/banded_tiling.h"
#include "conv/grouped/depthwise_tiling.h"
#include "conv/grouped/grouped_tiling.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>

enum { RANDOM_CASES = 300 };

static const cvd_gpu gpus[] = {{.major = 9, .multiprocessors = 132},
                               {.major = 7, .minor = 5, .multiprocessors = 40}};

static const char *why; /* of the case at hand */

/* Check's own assertions write to a pipe each time that they pass. */
#define require(condition) ((condition) ? (void)0 : ck_abort_msg("%s: %s", why, #condition))

static void check_axis(const cvd_patch_axis *axis, int outputs, int taps, int stride, int dilation)
{
    for (int output = 0; output < outputs; output++)
        require(output % dilation < axis->phases.value &&
                output / dilation < axis->tiles.value * axis->tile);
    require(axis->patch >= (axis->tile - 1) * stride + taps);
}

static void check_patch(const cvd_patch_tiling *tiling, const cvd_gpu *gpu,
                        const cvd_config *config)
{
    const cvd_conv *conv = &tiling->conv;
    check_axis(&tiling->rows, conv->p, conv->r, conv->stride_h, conv->dilation_h);
    check_axis(&tiling->columns, conv->q, conv->s, conv->stride_w, conv->dilation_w);
    require(tiling->threads % 32 == 0 && tiling->threads <= CVD_PATCH_MAX_THREADS);
    require(tiling->rows_at_once >= 1 &&
            tiling->rows_at_once * tiling->copiers.value <= tiling->threads);
    require(tiling->pixel_bytes >= tiling->pieces.value * CVD_PIECE_BYTES);
    require((tiling->pixel_bytes | tiling->row_bytes | tiling->weight_bytes) % CVD_PIECE_BYTES ==
            0);
    require(config->numbers[CVD_PATCH_CLAIMED_BYTES] <= cvd_patch_shared_limit(gpu));
    require(tiling->shared_bytes <= cvd_patch_shared_limit(gpu));
}

static void check_depthwise(const cvd_step *step, const cvd_gpu *gpu, const cvd_config *config)
{
    const cvd_depthwise_tiling tiling = cvd_depthwise_make_tiling(step, config);
    const cvd_patch_tiling *patch = &tiling.patch;
    const int slab = patch->pieces.value * cvd_piece_channels(step);
    const int strip =
        tiling.kernel != CVD_DEPTHWISE_GENERAL ? CVD_ROLLING_STRIP : CVD_GENERAL_STRIP;
    check_patch(patch, gpu, config);
    require(tiling.kernel != CVD_DEPTHWISE_STREAMING ||
            (patch->conv.stride_h == 1 && tiling.band_rows == patch->rows.tile));
    require(patch->slabs.value * slab >= patch->conv.c && patch->conv.k % tiling.channels == 0);
    require(patch->threads * tiling.channels * tiling.band_rows * strip ==
            patch->rows.tile * patch->columns.tile * slab);
}

static void check_grouped(const cvd_step *step, const cvd_gpu *gpu, const cvd_config *config)
{
    const cvd_grouped_tiling tiling = cvd_grouped_make_tiling(step, gpu, config);
    check_patch(&tiling.patch, gpu, config);
    require(tiling.patch.threads / 32 % tiling.bundles == 0);
    require(tiling.patch.slabs.value * tiling.bundles * CVD_BUNDLE_FILTERS >= tiling.patch.conv.k);
    for (int i = 0; i * CVD_BUNDLE_FILTERS < tiling.patch.conv.k; i++) {
        const cvd_bundle bundle = cvd_bundle_at(tiling.groups, i);
        const int first_piece = cvd_bundle_at(tiling.groups, i - i % tiling.bundles).first_piece;
        require(bundle.slices >= 1 && bundle.slices <= tiling.slices);
        require(bundle.first_piece + bundle.slices * CVD_SLICE_PIECES <=
                first_piece + tiling.patch.pieces.value);
    }
}

static void check_banded(const cvd_step *step, const cvd_gpu *gpu, const cvd_config *config)
{
    const cvd_banded_tiling tiling = cvd_banded_make_tiling(step, config);
    const cvd_patch_tiling *patch = &tiling.patch;
    const cvd_conv *conv = &patch->conv;
    const int tile = patch->rows.tile, span = CVD_BANDED_SPAN;
    require(patch->shared_bytes <= cvd_patch_shared_limit(gpu));
    require(patch->weight_bytes % (CVD_BANDED_CHANNELS * CVD_PIECE_BYTES) == 0);
    require(tiling.band.spans == 2 || tiling.band.spans == 3);
    require(tiling.band.shift + conv->s + span - 1 <= tiling.band.spans * span);
    require(patch->rows.patch % (tile / 8) == 0 && patch->row_bytes % 32 == 16);
    for (int top = -conv->pad_top; top < conv->p - conv->pad_top; top += tile)
        require(cvd_min(conv->h, top + tile + conv->r - 1) - cvd_max(top, 0) <= patch->rows.patch);
    for (int q = 0; q < conv->q; q += tile) {
        int kept = 0;
        for (int i = 0; i < tile / span + tiling.band.spans - 1; i++) {
            const int left = q - conv->pad_left - tiling.band.shift + i * span;
            kept += left + span > 0 && left < conv->w;
        }
        require(kept * span <= patch->columns.patch);
    }
}

static void check_case(const step_case *row)
{
    why = row->why;
    cvd_config configs[CVD_MAX_CONFIGS];
    for (size_t g = 0; g < CVD_COUNT(gpus) && case_starts_with_conv(row); g++)
        for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
            const cvd_step step = case_step(row, precision);
            const cvd_gpu *gpu = &gpus[g];
            if (!cvd_depthwise_refusal(&step, gpu))
                for (size_t i = cvd_depthwise_configs(&step, gpu, configs); i-- > 0;)
                    check_depthwise(&step, gpu, &configs[i]);
            if (!cvd_banded_refusal(&step, gpu))
                for (size_t i = cvd_banded_configs(&step, gpu, configs); i-- > 0;)
                    check_banded(&step, gpu, &configs[i]);
            if (!cvd_grouped_refusal(&step, gpu))
                for (size_t i = cvd_grouped_configs(&step, gpu, configs); i-- > 0;)
                    check_grouped(&step, gpu, &configs[i]);
        }
}

START_TEST(tilings_are_sound)
{
    for (size_t i = 0; i < step_case_count; i++)
        check_case(&step_cases[i]);
    for (int seed = 0; seed < RANDOM_CASES; seed++) {
        const step_case row = random_case(seed);
        check_case(&row);
    }
}
END_TEST

#define LAYER(c, filters, group_count) .in = {1, c, 64, 64}, .k = (filters), .groups = (group_count)

/* clang-format off */
static const struct {
    step_case row;
    const char *depthwise, *grouped; /* a word of the refusal */
} refusals[] = {
    {{"dense", LAYER(32, 32, 1), .size = {3, 3}}, "one filter per channel", "two or more"},
    {{"a multiplier", LAYER(32, 64, 32), .size = {3, 3}}, "one filter per channel", NULL},
    {{"the largest patch", LAYER(32, 32, 32), .size = {31, 31}, .stride = {2, 2}}, NULL, "49 taps"},
    {{"too wide a filter", LAYER(32, 32, 32), .size = {1, 32}}, "31x31", "31x31"},
    {{"stride 3", LAYER(32, 32, 32), .stride = {1, 3}}, "strides", "strides"},
    {{"unaligned pixels", LAYER(32, 32, 32), .pitch = PITCH_ODD}, "apart", "apart"},
    {{"padding inside a piece", LAYER(18, 18, 18)}, NULL, "input channels"},
    {{"ragged filters", LAYER(32, 6, 2)}, "one filter per channel", "multiples of 4"},
    {{"RegNet's widest", LAYER(128, 128, 2), .size = {3, 3}, .stride = {2, 2}}, "one filter", NULL},
    {{"wide groups", LAYER(512, 512, 2)}, "one filter per channel", "128 channels"},
    {{"a 2 GiB image", .in = {1, 64, 4096, 4096}, .k = 64, .groups = 64}, "2 GiB", "2 GiB"},
    {{"2^31 tiles", .in = {1 << 16, 8, 256, 256}, .k = 8, .groups = 8, .dilation = {256, 256}},
     "grid", "grid"},
};
/* clang-format on */

static bool refusal_matches(const char *refusal, const char *word)
{
    return word ? refusal && strstr(refusal, word) : !refusal;
}

START_TEST(refusals_name_their_cause)
{
    why = refusals[_i].row.why;
    for (size_t g = 0; g < CVD_COUNT(gpus); g++)
        for (cvd_precision precision = 0; precision <= CVD_FP16; precision++) {
            const cvd_step step = case_step(&refusals[_i].row, precision);
            require(
                refusal_matches(cvd_depthwise_refusal(&step, &gpus[g]), refusals[_i].depthwise));
            require(refusal_matches(cvd_grouped_refusal(&step, &gpus[g]), refusals[_i].grouped));
        }
}
END_TEST

static const struct {
    step_case row;
    cvd_precision precision;
    const char *word; /* of the refusal, on a card before Ampere */
} banded_refusals[] = {
    {{"the largest band", LAYER(8, 8, 8), .size = {31, 31}}, CVD_FP16, NULL},
    {{"groups of two", LAYER(8, 8, 4), .size = {7, 7}}, CVD_FP16, "one filter per channel"},
    {{"tf32", LAYER(8, 8, 8), .size = {7, 7}}, CVD_TF32, "fp16"},
    {{"bf16", LAYER(8, 8, 8), .size = {7, 7}}, CVD_BFLOAT16, "8.0"},
    {{"a narrow filter", LAYER(8, 8, 8), .size = {7, 6}}, CVD_FP16, "7 wide"},
    {{"a stride", LAYER(8, 8, 8), .size = {7, 7}, .stride = {2, 1}}, CVD_FP16, "stride"},
    {{"a dilation", LAYER(8, 8, 8), .size = {7, 7}, .dilation = {1, 2}}, CVD_FP16, "dilation"},
    {{"a ragged slab", LAYER(12, 12, 12), .size = {7, 7}}, CVD_FP16, "multiples of 8"},
};

START_TEST(banded_refusals_name_their_cause)
{
    why = banded_refusals[_i].row.why;
    const cvd_step step = case_step(&banded_refusals[_i].row, banded_refusals[_i].precision);
    require(refusal_matches(cvd_banded_refusal(&step, &gpus[1]), banded_refusals[_i].word));
}
END_TEST

/* Never 0, and exact in every precision. */
static float weight_at(int index)
{
    return (float)(index % 251 + 1);
}

static float *make_weights(int count)
{
    float *weights = malloc((size_t)count * sizeof *weights);
    for (int i = 0; i < count; i++)
        weights[i] = weight_at(i);
    return weights;
}

static void *run_packing(cvd_packing packing)
{
    void *packed = calloc(1, packing.bytes);
    packing.pack(packed, packing.source, packing.context);
    return packed;
}

START_TEST(tap_runs_hold_each_filter_among_zeros)
{
    enum { K = 11, R = 3, S = 10, RUNS = 2 };
    why = cvd_precision_name(_i);
    const cvd_dtype type = cvd_precision_storage(_i);
    const int piece = CVD_PIECE_BYTES / (int)cvd_dtype_bytes(type);
    float *weights = make_weights(K * R * S);
    const cvd_filter filter = {weights, K, 1, R, S, _i, NULL};
    void *packed = run_packing(cvd_pack_tap_runs(&filter));
    for (int i = 0; i < CVD_ROLLING_SLAB * R * RUNS * CVD_TAP_RUN; i++) {
        const int run = i / CVD_TAP_RUN / piece,
                  k = run / RUNS / R * piece + i / CVD_TAP_RUN % piece;
        const int r = run / RUNS % R, s = run % RUNS * CVD_TAP_RUN + i % CVD_TAP_RUN;
        require(cvd_element_at(packed, type, i) ==
                (k < K && s < S ? weight_at((k * R + r) * S + s) : 0));
    }
    free(packed);
    free(weights);
}
END_TEST

/* Each element of a band is its filter's tap or zero, and never a neighbouring row's. */
START_TEST(bands_are_runs_of_the_packing)
{
    enum { K = 8, R = 2 };
    why = "bands";
    const step_case row = {LAYER(K, K, K), .size = {R, _i}, .pad = {0, _i / 2, 0, 0}};
    const cvd_step step = case_step(&row, CVD_FP16);
    cvd_config configs[CVD_MAX_CONFIGS];
    require(!cvd_banded_refusal(&step, gpus) && cvd_banded_configs(&step, gpus, configs) > 0);
    const cvd_banded_tiling tiling = cvd_banded_make_tiling(&step, configs);
    float *weights = make_weights(K * R * _i);
    const cvd_banded_filter banded = {{weights, K, 1, R, _i, CVD_FP16, NULL}, tiling.band};
    void *packed = run_packing(cvd_pack_bands(&banded));
    const int pitch = cvd_band_pitch(tiling.band.spans);
    for (int line = 0; line < K * R; line++) {
        const int first =
            line / R * tiling.patch.weight_bytes / K / 2 + CVD_BANDED_LEAD + line % R * pitch;
        for (int i = 1 - CVD_BANDED_LEAD; i < pitch; i++) {
            const int s = i - tiling.band.shift;
            require(cvd_element_at(packed, CVD_F16, first + i) ==
                    (s >= 0 && s < _i ? weight_at(line * _i + s) : 0));
        }
    }
    free(packed);
    free(weights);
}
END_TEST

/* Which of a bundle's filters, and which byte of a slice's channels, a packed byte multiplies. */
static void decode(bool tensor_cores, int byte, int *filter, int *channel_byte)
{
    const int lane = byte / 16, word = byte / 4 % 4, column = lane / 4;
    *filter =
        tensor_cores ? column / 2 * 4 + word / 2 * 2 + column % 2 : lane % 4 * 4 + lane / 4 % 4;
    *channel_byte =
        tensor_cores ? word % 2 * 16 + lane % 4 * 4 + byte % 4 : lane / 16 * 16 + byte % 16;
}

static const step_case bundled[] = {
    {"four groups in a bundle", LAYER(40, 40, 10), .size = {1, 2}},
    {"bundles across groups", LAYER(72, 72, 3), .size = {1, 2}},
    {"groups that start inside a piece", LAYER(24, 44, 4), .size = {2, 1}},
};

START_TEST(bundles_are_block_diagonal)
{
    const step_case *row = &bundled[_i / CVD_FLOAT_PRECISIONS];
    why = row->why;
    const cvd_step step = case_step(row, _i % CVD_FLOAT_PRECISIONS);
    const cvd_dtype type = cvd_precision_storage(step.precision);
    cvd_config configs[CVD_MAX_CONFIGS];
    require(cvd_grouped_configs(&step, gpus, configs) > 0);
    const cvd_grouped_tiling tiling = cvd_grouped_make_tiling(&step, gpus, configs);
    const int width = tiling.groups.group_channels, size = (int)cvd_dtype_bytes(type), taps = 2;
    cvd_grouped_filter grouped = {cvd_node_filter(&step, step.nodes), tiling.groups,
                                  tiling.tensor_cores};
    float *weights = make_weights(row->k * width * taps);
    grouped.filter.weights = weights;
    const cvd_packing packing = cvd_pack_bundles(&grouped);
    require(packing.bytes >= (size_t)tiling.patch.slabs.value * tiling.patch.weight_bytes);
    void *packed = run_packing(packing);
    int found = 0;
    for (int byte = 0, k, channel_byte; byte < (int)packing.bytes; byte += size) {
        const int product = byte / CVD_SLICE_WEIGHT_BYTES, slice = product / taps % tiling.slices;
        const int bundle = product / taps / tiling.slices;
        decode(tiling.tensor_cores, byte % CVD_SLICE_WEIGHT_BYTES, &k, &channel_byte);
        k += bundle * CVD_BUNDLE_FILTERS;
        const cvd_bundle reads = cvd_bundle_at(tiling.groups, bundle);
        const int piece = reads.first_piece + slice * CVD_SLICE_PIECES;
        const int c = (piece * CVD_PIECE_BYTES + channel_byte) / size -
                      k / tiling.groups.group_filters.value * width;
        const bool used = k < row->k && c >= 0 && c < width && slice < reads.slices;
        require(cvd_element_at(packed, type, byte / size) ==
                (used ? weight_at((k * width + c) * taps + product % taps) : 0));
        found += used;
    }
    require(found == row->k * width * taps);
    free(packed);
    free(weights);
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("grouped");
    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, tilings_are_sound);
    tcase_add_loop_test(cases, refusals_name_their_cause, 0, CVD_COUNT(refusals));
    tcase_add_loop_test(cases, tap_runs_hold_each_filter_among_zeros, 0, CVD_FLOAT_PRECISIONS);
    tcase_add_loop_test(cases, bundles_are_block_diagonal, 0,
                        CVD_COUNT(bundled) * CVD_FLOAT_PRECISIONS);
    tcase_add_loop_test(cases, bands_are_runs_of_the_packing, 7, CVD_PATCH_MAX_FILTER + 1);
    tcase_add_loop_test(cases, banded_refusals_name_their_cause, 0, CVD_COUNT(banded_refusals));
    Suite *suite = suite_create("grouped");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
