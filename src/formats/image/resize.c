/* Networks learn the quirks of the resize that fed them, so this one rounds where Pillow does:
 * weights have 22 fractional bits, rows are resized first, and each pass gives whole bytes. */
#include "formats/image/resize.h"

#include "base/arith.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FRACTION_BITS = 22 };

/* As torchvision's CenterCrop, whose halves round to even. */
static int64_t crop_corner(int64_t scaled, int64_t kept)
{
    return -llrint((double)(scaled - kept) / 2);
}

static cvd_fitting fit_by_cropping(int width, int height, const cvd_frame *frame, double fraction)
{
    const int64_t least_width = (int64_t)(frame->width / fraction);
    const int64_t least_height = (int64_t)(frame->height / fraction);
    cvd_fitting fitting;
    if (least_width == least_height) { /* timm truncates for a square, and rounds otherwise */
        fitting.width = least_width * width / cvd_min(width, height);
        fitting.height = least_height * height / cvd_min(width, height);
    } else {
        const double ratio = fmin(width / (double)least_width, height / (double)least_height);
        fitting.width = llrint(width / ratio);
        fitting.height = llrint(height / ratio);
    }
    fitting.left = crop_corner(fitting.width, frame->width);
    fitting.top = crop_corner(fitting.height, frame->height);
    return fitting;
}

static cvd_fitting fit_by_padding(int width, int height, const cvd_frame *frame,
                                  cvd_pad_align align, bool keeps_size)
{
    double gain = fmin(frame->width / (double)width, frame->height / (double)height);
    if (keeps_size)
        gain = fmin(gain, 1);
    cvd_fitting fitting = {.width = cvd_max(llrint(width * gain), 1),
                           .height = cvd_max(llrint(height * gain), 1)};
    if (align == CVD_ALIGN_CORNER)
        return fitting;
    fitting.left = (frame->width - fitting.width) / 2;
    fitting.top = (frame->height - fitting.height) / 2;
    return fitting;
}

cvd_status cvd_fitting_choose(cvd_fitting *out, int width, int height, const cvd_frame *frame,
                              const cvd_preprocessing *rule, cvd_error *err)
{
    if (rule->resize == CVD_RESIZE_NONE && (width != frame->width || height != frame->height))
        return cvd_fail(err, CVD_EINVAL,
                        "the image is %d x %d, expected %d x %d as the resize rule is none", width,
                        height, frame->width, frame->height);
    if (rule->resize == CVD_RESIZE_CROP)
        *out = fit_by_cropping(width, height, frame, rule->keeps_size ? 1 : rule->crop_fraction);
    else if (rule->resize == CVD_RESIZE_PAD)
        *out = fit_by_padding(width, height, frame, rule->pad_align, rule->keeps_size);
    else
        *out = (cvd_fitting){.width = frame->width, .height = frame->height};
    return CVD_OK;
}

static double triangle(double x)
{
    return 1 - x;
}

static double catmull_rom(double x)
{
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

static double lanczos(double x)
{
    const double angle = M_PI * x;
    return x == 0 ? 1 : sin(angle) / angle * (sin(angle / 3) / (angle / 3));
}

typedef struct {
    double (*at)(double distance); /* from 0 up to the radius */
    double radius;
} filter;

static const filter filters[CVD_INTERPOLATION_COUNT] = {
    [CVD_INTERPOLATE_BILINEAR] = {triangle, 1},
    [CVD_INTERPOLATE_BICUBIC] = {catmull_rom, 2},
    [CVD_INTERPOLATE_LANCZOS] = {lanczos, 3},
};

static double filter_at(const filter *f, double x)
{
    return fabs(x) < f->radius ? f->at(fabs(x)) : 0;
}

/* The source pixels that make one resized pixel. */
typedef struct {
    int first, count;
    const int32_t *weights;
} taps;

/* Along one axis, the part of the frame that the picture covers. */
typedef struct {
    int start, count;
    taps *pixels;
    int32_t *weights;
} axis;

static taps make_taps(int32_t *weights, const filter *f, double centre, double spread, int source)
{
    const int first = (int)cvd_max((int64_t)(centre - f->radius * spread + 0.5), 0);
    const int end = (int)cvd_min((int64_t)(centre + f->radius * spread + 0.5), source);
    double total = 0;
    for (int i = first; i < end; i++)
        total += filter_at(f, (i - centre + 0.5) / spread);
    for (int i = first; i < end; i++)
        weights[i - first] = (int32_t)lround(filter_at(f, (i - centre + 0.5) / spread) / total *
                                             (1 << FRACTION_BITS));
    return (taps){first, end - first, weights};
}

static bool make_axis(axis *out, const filter *f, int source, int64_t scaled, int64_t corner,
                      int framed)
{
    const double step = source / (double)scaled;
    const double spread = fmax(step, 1); /* a filter as wide as the step is what antialiases */
    const size_t most_taps = 2 * (size_t)ceil(f->radius * spread) + 1;
    out->start = (int)cvd_max(corner, 0);
    out->count = (int)cvd_min(corner + scaled, framed) - out->start;
    out->pixels = calloc((size_t)out->count, sizeof *out->pixels);
    out->weights = calloc((size_t)out->count * most_taps, sizeof *out->weights);
    if (!out->pixels || !out->weights)
        return false;
    for (int i = 0; i < out->count; i++)
        out->pixels[i] =
            make_taps(out->weights + (size_t)i * most_taps, f,
                      ((double)(out->start + i - corner) + 0.5) * step, spread, source);
    return true;
}

static uint8_t to_byte(int32_t sum)
{
    return (uint8_t)cvd_min(cvd_max(sum + (1 << (FRACTION_BITS - 1)), 0) >> FRACTION_BITS,
                            UINT8_MAX);
}

/* ITU-R 601 luma, in 16 fractional bits. */
static int32_t grey_of(const uint8_t *rgb)
{
    return (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
}

static void resize_row(uint8_t *out, const uint8_t *row, ptrdiff_t right, const axis *across,
                       int channels)
{
    for (const taps *t = across->pixels; t < across->pixels + across->count; t++) {
        int32_t sums[CVD_COLOURS] = {0};
        for (int i = 0; channels == 1 && i < t->count; i++)
            sums[0] += grey_of(row + (t->first + i) * right) * t->weights[i];
        for (int i = 0; channels == CVD_COLOURS && i < t->count; i++) {
            const uint8_t *pixel = row + (t->first + i) * right;
            sums[0] += pixel[0] * t->weights[i];
            sums[1] += pixel[1] * t->weights[i];
            sums[2] += pixel[2] * t->weights[i];
        }
        *out++ = to_byte(sums[0]);
        if (channels == CVD_COLOURS) {
            *out++ = to_byte(sums[1]);
            *out++ = to_byte(sums[2]);
        }
    }
}

static void blend_rows(uint8_t *out, const uint8_t *rows, size_t row_bytes, const taps *t)
{
    for (size_t x = 0; x < row_bytes; x++) {
        int32_t sum = 0;
        for (int i = 0; i < t->count; i++)
            sum += rows[(size_t)i * row_bytes + x] * t->weights[i];
        out[x] = to_byte(sum);
    }
}

/* Only the rows and columns that end up in the frame are worked on. */
static bool resize(uint8_t *out, const cvd_upright *image, const cvd_frame *frame,
                   const axis *across, const axis *down)
{
    const taps *last = &down->pixels[down->count - 1];
    const int first_row = down->pixels[0].first, row_count = last->first + last->count - first_row;
    const size_t row_bytes = (size_t)across->count * (size_t)frame->channels;
    assert(row_count > 0 && row_bytes > 0);
    uint8_t *rows = calloc((size_t)row_count, row_bytes);
    if (!rows)
        return false;
    for (int y = 0; y < row_count; y++)
        resize_row(rows + (size_t)y * row_bytes, image->origin + (first_row + y) * image->down,
                   image->right, across, frame->channels);
    for (int y = 0; y < down->count; y++) {
        const taps *t = &down->pixels[y];
        const int64_t corner = (int64_t)(down->start + y) * frame->width + across->start;
        blend_rows(out + corner * frame->channels,
                   rows + (size_t)(t->first - first_row) * row_bytes, row_bytes, t);
    }
    free(rows);
    return true;
}

cvd_status cvd_image_resize(uint8_t *out, const cvd_upright *image, const cvd_frame *frame,
                            const cvd_fitting *fitting, const cvd_preprocessing *rule,
                            cvd_error *err)
{
    const filter *f = &filters[rule->interpolation];
    axis across = {0}, down = {0};
    memset(out, rule->pad_value,
           (size_t)frame->height * (size_t)frame->width * (size_t)frame->channels);
    const bool done =
        make_axis(&across, f, image->width, fitting->width, fitting->left, frame->width) &&
        make_axis(&down, f, image->height, fitting->height, fitting->top, frame->height) &&
        resize(out, image, frame, &across, &down);
    free(across.pixels);
    free(across.weights);
    free(down.pixels);
    free(down.weights);
    return done ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of host memory to resize the image");
}
