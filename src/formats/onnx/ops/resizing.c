/* Resize and Upsample. Every mode is separable, so each axis that changes gets a table of taps.
 * Coordinates are worked out in fp32 and in ONNX Runtime's order, since their last bit can decide
 * which pixel is the nearest.
 */
#include "formats/onnx/node.h"

#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC, BILINEAR } interpolation;
typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    TF_CROP
} coordinates;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, TOWARDS_ORIGINAL } rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;

/* Each attribute's words are in the order of its enumeration. */
#define MODE "mode=nearest|linear|cubic|bilinear "
#define COORDINATES                                                                                \
    "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"           \
    "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
#define ROUNDING "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
#define POLICY "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "

typedef struct {
    interpolation mode;
    coordinates transform;
    rounding nearest;
    bool antialias, exclude_outside;
    float cubic_a, extrapolation;
} settings;

typedef struct {
    int64_t extent, size; /* before and after */
    float scale;
    float roi_start, roi_end;
} stretch;

static settings read_settings(const cvd_onnx_node *node)
{
    const interpolation mode = (interpolation)cvd_onnx_choice(node, "mode");
    const bool old = node->opset < 11;
    return (settings){
        .mode = mode == BILINEAR ? LINEAR : mode,
        .transform =
            old ? ASYMMETRIC : (coordinates)cvd_onnx_choice(node, "coordinate_transformation_mode"),
        .nearest = old ? TOWARDS_ORIGINAL : (rounding)cvd_onnx_choice(node, "nearest_mode"),
        .antialias = cvd_onnx_int(node, "antialias", 0),
        .exclude_outside = cvd_onnx_int(node, "exclude_outside", 0),
        .cubic_a = cvd_onnx_float(node, "cubic_coeff_a", -0.75F),
        .extrapolation = cvd_onnx_float(node, "extrapolation_value", 0),
    };
}

/* Where in the input an output pixel lies. */
static float source_of(const settings *s, const stretch *axis, int64_t pixel)
{
    const float x = (float)pixel, last = (float)(axis->extent - 1),
                centred = (x + 0.5F) / axis->scale;
    switch (s->transform) {
    case HALF_PIXEL:
        return centred - 0.5F;
    case HALF_PIXEL_SYMMETRIC: {
        const float extent = (float)axis->extent;
        const float offset = extent / 2 * (1 - (float)axis->size / (axis->scale * extent));
        return (float)(offset + (x + 0.5) / axis->scale - 0.5);
    }
    case PYTORCH_HALF_PIXEL:
        return axis->size > 1 ? centred - 0.5F : 0;
    case ALIGN_CORNERS:
        return axis->size > 1 ? x * last / (float)(axis->size - 1) : 0;
    case ASYMMETRIC:
        return x / axis->scale;
    case TF_HALF_PIXEL:
        return centred;
    case TF_CROP:
        break;
    }
    if (axis->size == 1)
        return (axis->roi_start + axis->roi_end) / 2 * last;
    return axis->roi_start * last +
           x * (axis->roi_end - axis->roi_start) * last / (float)(axis->size - 1);
}

static float nearest_pixel(rounding rule, float x, float scale)
{
    /* Dividing by a rounded scale can leave an exact tie this far off. ONNX Runtime allows the
     * same.
     */
    const bool tie = fabsf(x - floorf(x) - 0.5F) <= 1e-6F;
    if (rule == PREFER_FLOOR || rule == PREFER_CEIL)
        return !tie ? roundf(x) : rule == PREFER_FLOOR ? floorf(x) : ceilf(x);
    return rule == CEIL || (rule == TOWARDS_ORIGINAL && scale < 1) ? ceilf(x) : floorf(x);
}

static double filter(const settings *s, double distance)
{
    const double d = fabs(distance), a = s->cubic_a;
    if (s->mode == LINEAR)
        return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

/* Antialiasing widens the filter by as much as the axis shrinks. */
static double sharpness(const settings *s, const stretch *axis)
{
    return s->antialias ? fmin(axis->scale, 1) : 1;
}

static float inside(const stretch *axis, double pixel)
{
    return (float)fmin(fmax(pixel, 0), (double)(axis->extent - 1));
}

static void interpolate(const settings *s, const stretch *axis, float x, cvd_tap *taps,
                        int64_t count)
{
    const int64_t reach = count / 2;
    double total = 0;
    for (int64_t t = 0; t < count; t++) {
        const double pixel = floorf(x) + (double)(t + 1 - reach);
        const float index = inside(axis, pixel);
        const bool excluded = s->exclude_outside && index != pixel;
        taps[t] =
            (cvd_tap){index, excluded ? 0 : (float)filter(s, (pixel - x) * sharpness(s, axis))};
        total += taps[t].coefficient;
    }
    for (int64_t t = 0; total != 0 && t < count; t++)
        taps[t].coefficient = (float)(taps[t].coefficient / total);
}

static cvd_table *make_table(cvd_builder *b, const settings *s, const stretch *axis)
{
    const int64_t reach = cvd_onnx_clamp(ceil((s->mode == CUBIC ? 2 : 1) / sharpness(s, axis)));
    cvd_table *table = cvd_builder_table(b, axis->size, s->mode == NEAREST ? 1 : 2 * reach);
    if (!table)
        return NULL;
    table->fill = s->extrapolation;
    for (int64_t pixel = 0; pixel < table->size; pixel++) {
        cvd_tap *taps = table->taps + pixel * table->taps_each;
        const float x = source_of(s, axis, pixel);
        if (s->transform == TF_CROP && inside(axis, x) != x)
            taps[0] = (cvd_tap){-1, 1};
        else if (s->mode == NEAREST)
            taps[0] = (cvd_tap){inside(axis, nearest_pixel(s->nearest, x, axis->scale)), 1};
        else
            interpolate(s, axis, x, taps, table->taps_each);
    }
    return table;
}

/* Gives every axis the scale of the one that the policy picks. */
static void keep_aspect(aspect_policy policy, stretch *stretches, int count)
{
    float scale = stretches[0].scale;
    for (int i = 1; i < count; i++)
        scale = policy == NOT_LARGER ? fminf(scale, stretches[i].scale)
                                     : fmaxf(scale, stretches[i].scale);
    for (int i = 0; i < count; i++) {
        stretches[i].scale = scale;
        stretches[i].size = cvd_onnx_clamp(roundf(scale * (float)stretches[i].extent));
    }
}

static void read_stretches(const cvd_onnx_node *node, const settings *s, const int *axes, int count,
                           stretch *out)
{
    const cvd_array *x = node->inputs[0];
    const cvd_onnx_list scales = cvd_onnx_get_list(node, node->opset < 11 ? 1 : 2, "scales");
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 3, NULL);
    const cvd_onnx_list roi =
        cvd_onnx_get_list(node, s->transform == TF_CROP ? 1 : CVD_NO_INPUT, NULL);
    if (count == 0 || (sizes.count > 0 ? sizes.count : scales.count) != count) {
        (void)cvd_build_fail(node->b, "it needs %d scales or sizes", count);
        return;
    }
    for (int i = 0; i < count; i++) {
        stretch *axis = &out[i];
        *axis = (stretch){.extent = x->shape.dims[axes[i]],
                          .scale = (float)cvd_onnx_number(node, scales, i, 1),
                          .roi_start = (float)cvd_onnx_number(node, roi, i, 0),
                          .roi_end = (float)cvd_onnx_number(node, roi, count + i, 1)};
        float length = axis->scale * (float)axis->extent;
        if (sizes.count > 0) {
            const cvd_number size = cvd_array_at(sizes.numbers, i);
            if (size.times_batch != cvd_is_batch_axis(x, axes[i]))
                (void)cvd_build_fail_batch(node->b);
            length = (float)size.value;
            axis->scale = length / (float)axis->extent;
        }
        axis->size = cvd_onnx_clamp(floorf(length));
    }
    const aspect_policy policy = (aspect_policy)cvd_onnx_choice(node, "keep_aspect_ratio_policy");
    if (sizes.count > 0 && policy != STRETCH)
        keep_aspect(policy, out, count);
}

/* How many times the table repeats each element; 0 if it does anything else. */
static int64_t repeats_of(const cvd_table *table, int64_t extent)
{
    if (table->taps_each != 1 || table->size % extent != 0)
        return 0;
    const int64_t repeats = table->size / extent;
    for (int64_t i = 0; i < table->size; i++)
        if ((int64_t)table->taps[i].index != i / repeats)
            return 0;
    return repeats;
}

/* The usual upsampling of an image, which is one copy for both axes. */
static cvd_array *repeat_pixels(cvd_builder *b, cvd_array *x, int64_t down, int64_t across)
{
    const int64_t *dims = x->shape.dims;
    cvd_array *y = cvd_build_unsqueeze(b, cvd_build_unsqueeze(b, x, 4), 3);
    y = cvd_build_expand(b, y, &(cvd_shape){3, {down, 1, across}}, CVD_NO_BATCH);
    return cvd_build_reshape(
        b, y, &(cvd_shape){4, {dims[0], dims[1], dims[2] * down, dims[3] * across}}, x->batch);
}

/* Gives each row whole coefficients that add up to `one`, so that a flat region keeps its value. */
static void make_whole(cvd_table *table, double one)
{
    for (int64_t row = 0; row < table->size; row++) {
        cvd_tap *taps = table->taps + row * table->taps_each;
        double sum = 0, given = 0;
        for (int64_t t = 0; t < table->taps_each; t++) {
            sum += taps[t].coefficient;
            const double upto = rint(sum * one);
            taps[t].coefficient = (float)(upto - given);
            given = upto;
        }
    }
}

/* Rounds a fixed-point number as `offset` says, and saturates it to the type. */
static cvd_array *to_whole(cvd_builder *b, cvd_array *x, double one, double offset, cvd_type type)
{
    cvd_array *away = cvd_build_unary(b, (cvd_function){.kind = CVD_FN_SIGN}, x);
    x = cvd_build_binary(b, CVD_FN_ADD, x,
                         cvd_build_binary(b, CVD_FN_MUL, away, cvd_build_scalar(b, one * offset)));
    x = cvd_build_binary(b, CVD_FN_DIV, x, cvd_build_scalar(b, one));
    const cvd_type_facts *facts = cvd_type_of(type);
    return cvd_build_unary(b, (cvd_function){CVD_FN_CLIP, (float)facts->least, (float)facts->most},
                           x);
}

/* Bytes are interpolated in fixed point, which gives the same in every precision. As in ONNX
 * Runtime, antialiasing rounds after each axis, and otherwise the result is truncated once. A
 * slight offset keeps a coefficient such as 1/3 from taking a whole number down by one. */
static cvd_array *interpolate_bytes(cvd_builder *b, const settings *s, cvd_array *x,
                                    cvd_table *const *tables)
{
    enum { MOST_BITS = 22, SPARE_BITS = 51 };
    const cvd_type type = x->type;
    const int rank = x->shape.rank;
    int axes = 0;
    for (int axis = 0; axis < rank; axis++)
        axes += tables[axis] != NULL;
    const double step =
        ldexp(1, s->antialias ? MOST_BITS : (int)cvd_min(MOST_BITS, SPARE_BITS / cvd_max(axes, 1)));
    double one = 1;
    x = cvd_build_cast(b, x, CVD_TYPE_INT64);
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (!tables[axis])
            continue;
        make_whole(tables[axis], step);
        tables[axis]->fill = (float)(truncf(tables[axis]->fill) * one);
        x = cvd_build_resample(b, x, axis, tables[axis]);
        if (s->antialias)
            x = to_whole(b, x, step, 0.5, type);
        else
            one *= step;
    }
    return cvd_build_cast(b, one > 1 ? to_whole(b, x, one, 0x1p-12, type) : x, type);
}

static cvd_array *lower_resize(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const settings s = read_settings(node);
    const int rank = x->shape.rank;
    int axes[CVD_MAX_RANK];
    stretch stretches[CVD_MAX_RANK] = {{0}};
    const int count =
        cvd_onnx_axes(node, cvd_onnx_get_list(node, CVD_NO_INPUT, "axes"), rank, axes);
    read_stretches(node, &s, axes, count, stretches);

    /* PyTorch and ONNX Runtime leave a tensor alone whose scales are too near 1 to change a size.
     */
    bool changes = s.transform == TF_CROP;
    for (int i = 0; i < count; i++) {
        if (cvd_is_batch_axis(x, axes[i]) && stretches[i].scale != 1)
            return cvd_build_fail_batch(b);
        changes |= stretches[i].size != stretches[i].extent;
    }
    if (!changes)
        return x;

    cvd_table *tables[CVD_MAX_RANK] = {0};
    for (int i = 0; i < count && !b->failed; i++) {
        const stretch *axis = &stretches[i];
        /* With antialiasing, they do so axis by axis. */
        const bool stays = s.antialias ? axis->size == axis->extent : axis->scale == 1;
        if (stays && axis->roi_start == 0 && axis->roi_end == 1)
            continue;
        if (cvd_is_batch_axis(x, axes[i]))
            return cvd_build_fail_batch(b);
        if (axis->size < 1 || axis->extent < 1)
            return cvd_build_fail(b, "it makes axis %d empty", axes[i]);
        tables[axes[i]] = make_table(b, &s, axis);
    }
    if (rank == 4 && tables[2] && tables[3]) {
        const int64_t down = repeats_of(tables[2], x->shape.dims[2]),
                      across = repeats_of(tables[3], x->shape.dims[3]);
        if (down > 0 && across > 0) {
            x = repeat_pixels(b, x, down, across);
            tables[2] = tables[3] = NULL;
        }
    }
    if (!x || b->failed)
        return NULL;
    const cvd_type type = x->type;
    const bool blends = s.mode != NEAREST && cvd_type_is_integer(type);
    if (blends && cvd_type_of(type)->bytes == 1)
        return interpolate_bytes(b, &s, x, tables);
    x = blends ? cvd_build_cast(b, x, CVD_TYPE_FLOAT) : x;
    for (int axis = rank - 1; axis >= 0; axis--)
        x = tables[axis] ? cvd_build_resample(b, x, axis, tables[axis]) : x;
    if (blends && s.antialias)
        x = cvd_build_unary(b, (cvd_function){.kind = CVD_FN_ROUND}, x);
    return cvd_build_cast(b, x, type);
}

const cvd_onnx_operator cvd_onnx_resizing[] = {
    {"Resize", lower_resize, 1,
     MODE COORDINATES ROUNDING POLICY
     "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
     0, CVD_INPUTS_FROM(1)},
    {"Upsample", lower_resize, 1, MODE "scales", 0, CVD_INPUTS_FROM(1)},
    {0},
};
