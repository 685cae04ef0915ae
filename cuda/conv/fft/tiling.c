#include "conv/fft/tiling.h"

#include "base/arith.h"
#include "common/slices.h"

#include <math.h>

enum {
    LEAST_TAPS = 81,
    LEAST_OUTPUTS = 16,
    LARGEST_SIZE = 256,
    MOST_SPECTRA_BYTES = 128 << 20,
    LIBRARY_SPARE_BYTES = 1 << 20,
    COMPLEX_BYTES = 2 * sizeof(float),
    CONFIGS = 4,
};

enum { SIZE_DOWN, SIZE_ACROSS, SLICE_TILES }; /* a configuration's numbers */

static const int sizes[] = {16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, LARGEST_SIZE};
static const int tiled_sizes[] = {32, 64, 128};

/* One direction of a convolution. */
typedef struct {
    int64_t inputs, outputs, pad_before;
    int64_t reach; /* of the filter, with its dilation */
} extent;

static extent extent_down(const cvd_conv *conv)
{
    return (extent){conv->h, conv->p, conv->pad_top, (int64_t)(conv->r - 1) * conv->dilation_h + 1};
}

static extent extent_across(const cvd_conv *conv)
{
    return (extent){conv->w, conv->q, conv->pad_left,
                    (int64_t)(conv->s - 1) * conv->dilation_w + 1};
}

/* The transform is circular, so in a lone plane the zeros before the image serve after it too. */
static int64_t least_whole_size(extent e)
{
    const int64_t wrapped =
        cvd_max(e.pad_before + e.inputs, e.outputs + e.reach - 1 - e.pad_before);
    return cvd_max(wrapped, cvd_max(e.reach, e.outputs));
}

/* The smallest size that takes the whole extent, or `most` if none up to that does. */
static int size_within(extent e, int most)
{
    for (size_t i = 0; sizes[i] < most; i++)
        if (sizes[i] >= least_whole_size(e))
            return sizes[i];
    return most;
}

static cvd_fft_axis make_axis(extent e, int size)
{
    const int64_t outputs = size >= least_whole_size(e) ? e.outputs : size - e.reach + 1;
    return (cvd_fft_axis){size, (int)outputs, (int)cvd_ceil_div(e.outputs, outputs)};
}

static size_t planes_bytes(const cvd_fft_tiling *tiling)
{
    return sizeof(float) * (size_t)tiling->plane * (size_t)cvd_max(tiling->conv.c, tiling->conv.k);
}

static size_t spectra_bytes(const cvd_fft_tiling *tiling, int64_t count)
{
    return COMPLEX_BYTES * (size_t)tiling->spectrum * (size_t)count;
}

static size_t weight_bytes(const cvd_fft_tiling *tiling)
{
    return spectra_bytes(tiling, (int64_t)tiling->conv.k * (tiling->conv.c / tiling->conv.groups));
}

static cvd_fft_tiling lay_out(const cvd_conv *conv, const int numbers[3])
{
    cvd_fft_tiling tiling = {.conv = *conv,
                             .down = make_axis(extent_down(conv), numbers[SIZE_DOWN]),
                             .across = make_axis(extent_across(conv), numbers[SIZE_ACROSS]),
                             .plane = numbers[SIZE_DOWN] * numbers[SIZE_ACROSS],
                             .spectrum = numbers[SIZE_DOWN] * (numbers[SIZE_ACROSS] / 2 + 1),
                             .slice_tiles = numbers[SLICE_TILES]};
    tiling.tiles = (int64_t)conv->n * tiling.down.tiles * tiling.across.tiles;
    tiling.spectra_offset = cvd_slice_bytes(tiling.slice_tiles, planes_bytes(&tiling));
    tiling.products_offset = tiling.spectra_offset +
                             cvd_slice_bytes(tiling.slice_tiles, spectra_bytes(&tiling, conv->c));
    tiling.library_offset = tiling.products_offset +
                            cvd_slice_bytes(tiling.slice_tiles, spectra_bytes(&tiling, conv->k));
    /* cuFFT names its need only once a plan is made. This is room for every plane as complex. */
    tiling.library_bytes = 2 * tiling.spectra_offset + LIBRARY_SPARE_BYTES;
    return tiling;
}

static double estimate_s(const cvd_step *step, const cvd_fft_tiling *tiling)
{
    const double launches = 9, passes = 6, cache_bytes_per_s = 4e12;
    const double slices = (double)cvd_ceil_div(tiling->tiles, tiling->slice_tiles);
    /* The product reads the filters' spectra once per four tiles, and as much of the inputs'. */
    const double product_s = 2 * (double)cvd_ceil_div(tiling->slice_tiles, 4) *
                             (double)weight_bytes(tiling) / cache_bytes_per_s;
    const double transforms_s = passes * cvd_slice_pass_s(tiling->library_offset);
    return cvd_step_bytes(step) / CVD_GPU_MEMORY_BYTES_PER_S +
           slices * (launches * 1.5 * CVD_GPU_LAUNCH_S + transforms_s + product_s);
}

/* "whole=80x80 slices=1": the size of a plane, which holds a whole image, and the slices. "tiled"
 * cuts the image into overlapping planes (overlap-save). */
static void offer(cvd_config_list *list, const cvd_step *step, int size_down, int size_across)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (size_down < extent_down(&conv).reach || size_across < extent_across(&conv).reach)
        return;
    const cvd_fft_tiling one = lay_out(&conv, (const int[]){size_down, size_across, 1});
    if (weight_bytes(&one) > MOST_SPECTRA_BYTES)
        return;
    int64_t slice_sizes[CVD_SLICE_SIZES];
    const int count =
        cvd_slice_sizes(one.tiles, one.library_offset + 2 * one.spectra_offset, slice_sizes);
    for (int i = 0; i < count; i++) {
        cvd_config config = {.numbers = {size_down, size_across, (int)slice_sizes[i]}};
        const cvd_fft_tiling tiling = lay_out(&conv, config.numbers);
        config.workspace_bytes = tiling.library_offset + tiling.library_bytes;
        config.estimate_s = estimate_s(step, &tiling);
        cvd_config_print(&config, "%s=%dx%d slices=%d", tiling.tiles == conv.n ? "whole" : "tiled",
                         size_down, size_across,
                         (int)cvd_ceil_div(tiling.tiles, tiling.slice_tiles));
        cvd_config_rank(list, &config);
    }
}

size_t cvd_fft_configs(const cvd_step *step, cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const int down = size_within(extent_down(&conv), LARGEST_SIZE);
    const int across = size_within(extent_across(&conv), LARGEST_SIZE);
    cvd_config_list list = {out, 0, CONFIGS};
    offer(&list, step, down, across);
    /* Planes much smaller than twice the filter would be mostly overlap. */
    const int64_t reach = cvd_min(extent_down(&conv).reach, extent_across(&conv).reach);
    for (size_t i = 0; i < CVD_COUNT(tiled_sizes); i++)
        if (tiled_sizes[i] < cvd_max(down, across) && tiled_sizes[i] >= reach * 3 / 2)
            offer(&list, step, (int)cvd_min(down, tiled_sizes[i]),
                  (int)cvd_min(across, tiled_sizes[i]));
    return list.count;
}

const char *cvd_fft_refusal(const cvd_step *step)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (conv.stride_h > 1 || conv.stride_w > 1)
        return "needs stride 1";
    if ((int64_t)conv.r * conv.s < LEAST_TAPS)
        return "needs a filter of 81 taps to repay its transforms";
    if ((int64_t)conv.p * conv.q < LEAST_OUTPUTS)
        return "needs 16 output pixels to repay its transforms";
    if (extent_down(&conv).reach > LARGEST_SIZE || extent_across(&conv).reach > LARGEST_SIZE)
        return "needs a filter that spans at most 256 pixels";
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_fft_configs(step, configs) ? NULL : "its filters' spectra would exceed 128 MiB";
}

cvd_fft_tiling cvd_fft_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return lay_out(&conv, config->numbers);
}

/* e^(2 pi i j / size), for j below size. */
typedef struct {
    int size;
    float cosine[LARGEST_SIZE], sine[LARGEST_SIZE];
} unit_roots;

static unit_roots make_roots(int size)
{
    unit_roots roots = {.size = size};
    const double turn = 2 * acos(-1);
    for (int j = 0; j < size; j++) {
        roots.cosine[j] = (float)cos(turn * j / size);
        roots.sine[j] = (float)sin(turn * j / size);
    }
    return roots;
}

static int next_root(const unit_roots *roots, int j, int step)
{
    return j + step - (j + step >= roots->size ? roots->size : 0);
}

/* A filter row's spectrum, and that times i, which makes a complex product two real ones. */
typedef struct {
    float plain[LARGEST_SIZE + 2], turned[LARGEST_SIZE + 2];
} row_spectrum;

static void transform_row(row_spectrum *out, const float *taps, const cvd_fft_tiling *tiling,
                          const unit_roots *roots)
{
    for (int v = 0, step = 0, at = 0; v <= roots->size / 2; v++, at += 2) {
        float real = 0, imaginary = 0;
        for (int s = 0, j = 0; s < tiling->conv.s; s++, j = next_root(roots, j, step)) {
            real += taps[s] * roots->cosine[j];
            imaginary += taps[s] * roots->sine[j];
        }
        out->plain[at] = out->turned[at + 1] = real / (float)tiling->plane;
        out->plain[at + 1] = imaginary / (float)tiling->plane;
        out->turned[at] = -out->plain[at + 1];
        step = next_root(roots, step, tiling->conv.dilation_w % roots->size);
    }
}

/* Sizes are multiples of four, and saying so lets the compiler use vectors. */
static void add_rotated(float *restrict to, const row_spectrum *row, int size, float cosine,
                        float sine)
{
    for (int i = 0; i < (size & ~3); i++)
        to[i] += cosine * row->plain[i] + sine * row->turned[i];
    for (int i = size; i < size + 2; i++)
        to[i] += cosine * row->plain[i] + sine * row->turned[i];
}

/* A filter has few taps beside its plane, so the definition is about as quick as an FFT. */
static void pack_spectra(void *packed, const float *source, const void *context)
{
    const cvd_fft_tiling *tiling = context;
    const cvd_conv *conv = &tiling->conv;
    const unit_roots down = make_roots(tiling->down.size), across = make_roots(tiling->across.size);
    const int64_t planes = (int64_t)conv->k * (conv->c / conv->groups);
    const int row_floats = across.size + 2;
    row_spectrum row = {0};
    for (int64_t plane = 0; plane < planes; plane++)
        for (int r = 0; r < conv->r; r++, source += conv->s) {
            transform_row(&row, source, tiling, &across);
            float *to = (float *)packed + 2 * plane * tiling->spectrum;
            for (int u = 0, j = 0; u < down.size; u++, to += row_floats) {
                add_rotated(to, &row, across.size, down.cosine[j], down.sine[j]);
                j = next_root(&down, j, r * conv->dilation_h);
            }
        }
}

cvd_packing cvd_pack_spectra(const cvd_fft_tiling *tiling, const float *weights)
{
    return cvd_packing_make(weights, weight_bytes(tiling), pack_spectra, tiling,
                            "spectra %dx%d, dilated %dx%d", tiling->down.size, tiling->across.size,
                            tiling->conv.dilation_h, tiling->conv.dilation_w);
}
