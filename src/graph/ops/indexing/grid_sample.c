/* grid_sample: interpolates maps at points. The first input's pixels are
 * [map][depth][height][width] and the second's are [map][point], whose one to three channels are
 * the point's x, y and z. The output has the channels of one point, or of several, in each pixel.
 * Padding applies to each pixel that the interpolation reads. */
#include "base/arith.h"
#include "base/random.h"
#include "graph/ops/nest.h"

#include <math.h>

enum { MAPS, GRID };

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    const int *sizes = operation->grid_sample.sizes;
    const int64_t channels = inputs[MAPS].dims[1], axes = inputs[GRID].dims[1];
    const int64_t points = cvd_shape_elements(&inputs[GRID]) / axes;
    int64_t maps = cvd_shape_elements(&inputs[MAPS]) / channels;
    bool suits = axes <= CVD_MAX_SAMPLED_AXES && output->dims[1] % channels == 0 &&
                 cvd_shape_elements(output) == points * channels;
    for (int axis = 0; suits && axis < CVD_MAX_SAMPLED_AXES; axis++) {
        suits = sizes[axis] > 0 && maps % sizes[axis] == 0 && (axis < axes || sizes[axis] == 1);
        maps /= suits ? sizes[axis] : 1;
    }
    if (!suits || points % maps != 0)
        return cvd_fail(err, CVD_EINVAL, "maps %s and grid %s do not suit its sizes and shape",
                        cvd_shape_format(&inputs[MAPS]).text, cvd_shape_format(&inputs[GRID]).text);
    return CVD_OK;
}

static int taps_per_axis(const cvd_grid_sample *sample)
{
    return sample->interpolation == CVD_SAMPLE_NEAREST  ? 1
           : sample->interpolation == CVD_SAMPLE_LINEAR ? 2
                                                        : 4;
}

static double terms(const cvd_operands *x)
{
    return pow(taps_per_axis(&x->operation->grid_sample), (double)x->input_dims[GRID][CVD_C]);
}

/* The cubic is Keys' kernel with a = -0.75. */
static double weight_at(cvd_sample_mode interpolation, double d)
{
    if (interpolation != CVD_SAMPLE_CUBIC)
        return interpolation == CVD_SAMPLE_LINEAR ? 1 - d : 1;
    return d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1
                  : -0.75 * (d * d * d - 5 * d * d + 8 * d - 4);
}

/* The pixel that stands in for one that may be outside the map, or -1 for a zero. */
static double padded(const cvd_grid_sample *sample, double at, double size)
{
    if (sample->padding == CVD_PAD_ZEROS)
        return at >= 0 && at < size ? at : -1;
    if (sample->padding == CVD_PAD_BORDER || size == 1)
        return fmin(fmax(at, 0), size - 1);
    const double margin = sample->coordinates == CVD_UNIT_EDGES ? 0.5 : 0;
    return fabs(remainder(at + margin, 2 * (size - 1 + 2 * margin))) - margin;
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_grid_sample *sample = &x->operation->grid_sample;
    const int64_t *in = x->input_dims[MAPS], *grid = x->input_dims[GRID];
    const int64_t element = cvd_pixel_of(x->output_dims, at) * x->output_dims[CVD_C] + at.c;
    const int64_t point = element / in[CVD_C], channel = element % in[CVD_C];
    const int64_t area = (int64_t)sample->sizes[0] * sample->sizes[1] * sample->sizes[2];
    const int64_t maps = in[CVD_N] * in[CVD_H] * in[CVD_W] / area;
    const int64_t map = point / (grid[CVD_N] * grid[CVD_H] * grid[CVD_W] / maps);
    const int taps = taps_per_axis(sample), before = (taps - 1) / 2;
    double sum = 0;
    for (int term = 0, count = (int)terms(x); term < count; term++) {
        int64_t pixel = map * area, stride = 1;
        double weight = 1;
        bool inside = true;
        for (int axis = 0, rest = term; axis < grid[CVD_C]; axis++, rest /= taps) {
            const double size = sample->sizes[axis], given = cvd_read_pixel(x, GRID, point, axis);
            if (isnan(given))
                return NAN;
            double place = sample->coordinates == CVD_IN_PIXELS    ? given
                           : sample->coordinates == CVD_UNIT_EDGES ? ((given + 1) * size - 1) / 2
                                                                   : (given + 1) * (size - 1) / 2;
            place = fmin(fmax(place, -0x1p30), 0x1p30);
            const double tap = taps == 1 ? rint(place) : floor(place) - before + rest % taps;
            const double source = padded(sample, tap, size);
            weight *= weight_at(sample->interpolation, fabs(place - tap));
            inside &= source >= 0;
            pixel += (int64_t)source * stride;
            stride *= sample->sizes[axis];
        }
        sum += inside ? weight * cvd_read_pixel(x, MAPS, pixel, channel) : 0;
    }
    return sum;
}

/* Points lie in and around the map. They have few digits, so that fp32 places them exactly. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    const cvd_grid_sample *sample = &operation->grid_sample;
    const int64_t side = cvd_min(cvd_max(sample->sizes[0], sample->sizes[1]), 1 << 10);
    for (int64_t i = 0; input == GRID && i < count; i++)
        values[i] = sample->coordinates == CVD_IN_PIXELS
                        ? (float)cvd_random_below(random, 8 * (side + 2)) / 8 - 1.5F
                        : (float)cvd_random_below(random, 161) / 64 - 1.25F;
}

static const char *const interpolations[] = {"linear", "nearest", "cubic", NULL};
static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
static const char *const units[] = {"edges", "centres", "pixels", NULL};

const cvd_operator cvd_op_grid_sample = {
    .name = "grid_sample",
    .attributes = {{CVD_ATTRIBUTE("mode", CHOICE, grid_sample.interpolation),
                    .words = interpolations},
                   {CVD_ATTRIBUTE("padding", CHOICE, grid_sample.padding), .words = paddings},
                   {CVD_ATTRIBUTE("unit", CHOICE, grid_sample.coordinates), .words = units},
                   {CVD_ATTRIBUTE("width", INT, grid_sample.sizes[0]), .initial = 1},
                   {CVD_ATTRIBUTE("height", INT, grid_sample.sizes[1]), .initial = 1},
                   {CVD_ATTRIBUTE("depth", INT, grid_sample.sizes[2]), .initial = 1}},
    .least_inputs = 2,
    .most_inputs = 2,
    .shape_is_given = true,
    .multiply_adds = true,
    .numerics = {.coordinate_inputs = 1U << GRID, .mixes_types = true},
    .infer = infer,
    .terms = terms,
    .reference = reference,
    .test_data = test_data,
};
