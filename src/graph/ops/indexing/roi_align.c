/* roi_align: divides each box into bins, and averages bilinear samples of a map over each bin.
 * The inputs are maps, whose pixels are [map][height][width], boxes, whose channels are x1, y1, x2
 * and y2, and the index of each box's map. The output's pixels are [box][row][column].
 * A sample more than a pixel outside the map is 0, and so is a box whose map does not exist. With
 * `max` the result is the largest weighted corner of any sample, as ONNX has it. */
#include "base/arith.h"
#include "base/random.h"
#include "graph/ops/indexing/lines.h"
#include "graph/ops/nest.h"

#include <math.h>

enum { MAPS, BOXES, INDICES, MOST_SAMPLES = 256 };

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    const cvd_roi_align *align = &operation->roi_align;
    const int64_t channels = inputs[MAPS].dims[1], boxes = cvd_shape_elements(&inputs[INDICES]);
    const cvd_shape maps = {4, {align->maps, channels, align->sizes[1], align->sizes[0]}};
    const cvd_shape bins = {4, {boxes, channels, align->bins[1], align->bins[0]}};
    CVD_TRY(cvd_check_range("the number of samples", align->samples, 0, MOST_SAMPLES, err));
    if (!(align->scale > 0 && isfinite(align->scale)))
        return cvd_fail(err, CVD_EINVAL, "its scale is %g, and must be finite and above 0",
                        align->scale);
    if (cvd_shape_elements(&inputs[MAPS]) != cvd_shape_elements(&maps) ||
        inputs[BOXES].dims[1] != 4 || cvd_shape_elements(&inputs[BOXES]) != 4 * boxes ||
        output->dims[1] != channels || cvd_shape_elements(output) != cvd_shape_elements(&bins))
        return cvd_fail(err, CVD_EINVAL, "maps %s and boxes %s do not suit its sizes and shape",
                        cvd_shape_format(&inputs[MAPS]).text,
                        cvd_shape_format(&inputs[BOXES]).text);
    return CVD_OK;
}

/* Where the boxes decide the number of samples, two by two is typical. */
static double terms(const cvd_operands *x)
{
    const double samples = x->operation->roi_align.samples ? x->operation->roi_align.samples : 2;
    return 4 * samples * samples;
}

/* Gives the two pixels around a place and their weights. False if the place is outside. */
static bool neighbours(double place, int size, int64_t pixels[2], double weights[2])
{
    if (!(place >= -1 && place <= size))
        return false;
    place = fmin(fmax(place, 0), size - 1);
    pixels[0] = (int64_t)place;
    pixels[1] = cvd_min(pixels[0] + 1, size - 1);
    weights[1] = place - floor(place);
    weights[0] = 1 - weights[1];
    return true;
}

/* A box's sides are rounded to fp32, because the number of samples depends on their last digit. */
static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_roi_align *align = &x->operation->roi_align;
    const int64_t area = (int64_t)align->sizes[0] * align->sizes[1];
    const int64_t rows =
        cvd_dims_elements(x->input_dims[MAPS]) / x->output_dims[CVD_C] / area / align->maps;
    const int64_t pixel = cvd_pixel_of(x->output_dims, at), line = pixel / align->bins[0];
    const int64_t box = line / align->bins[1];
    const int64_t bin[2] = {pixel % align->bins[0], line % align->bins[1]};
    const int64_t row = box / (cvd_dims_elements(x->input_dims[INDICES]) / rows);
    const double index = trunc(cvd_read_element(x, INDICES, box));
    if (!(index >= 0 && index < align->maps))
        return 0;
    double starts[2], lengths[2];
    int64_t counts[2];
    for (int axis = 0; axis < 2; axis++) {
        const float shift = align->aligned ? 0.5F : 0;
        const float start = (float)(cvd_read_pixel(x, BOXES, box, axis) * align->scale) - shift;
        const float end = (float)(cvd_read_pixel(x, BOXES, box, 2 + axis) * align->scale) - shift;
        const float length = align->aligned ? end - start : fmaxf(end - start, 1);
        starts[axis] = start;
        lengths[axis] = length;
        counts[axis] = align->samples ? align->samples
                                      : (int64_t)fmaxf(ceilf(length / (float)align->bins[axis]), 0);
    }
    const int64_t count = counts[0] * counts[1],
                  first = (row * align->maps + (int64_t)index) * area;
    double sum = 0, most = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        const int64_t sample[2] = {i % counts[0], i / counts[0]};
        int64_t pixels[2][2] = {{0}};
        double weights[2][2] = {{0}};
        bool inside = true;
        for (int axis = 0; axis < 2; axis++) {
            const double steps = (double)(bin[axis] * counts[axis] + sample[axis]) + 0.5;
            const double along = steps * lengths[axis] / (double)(align->bins[axis] * counts[axis]);
            inside &=
                neighbours(starts[axis] + along, align->sizes[axis], pixels[axis], weights[axis]);
        }
        for (int corner = 0; corner < 4; corner++) {
            const int64_t from = pixels[1][corner / 2] * align->sizes[0] + pixels[0][corner % 2];
            const double weight = weights[1][corner / 2] * weights[0][corner % 2];
            const double term = inside ? weight * cvd_read_pixel(x, MAPS, first + from, at.c) : 0;
            sum += term;
            most = fmax(most, term);
        }
    }
    return count == 0 ? 0 : align->max ? most : sum / (double)count;
}

/* Boxes stay small, which keeps the reference quick. Some reach outside, or are inside out. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    const cvd_roi_align *align = &operation->roi_align;
    const float side = (float)cvd_min(cvd_max(align->sizes[0], align->sizes[1]), 12) + 4;
    for (int64_t i = 0; i < count; i++) {
        if (input == INDICES)
            values[i] = (float)cvd_random_below(random, align->maps);
        else if (input == BOXES)
            values[i] = fminf((fabsf(values[i]) * side - 3) / align->scale, 60000);
    }
}

const cvd_operator cvd_op_roi_align = {
    .name = "roi_align",
    .attributes = {{CVD_ATTRIBUTE("maps", INT, roi_align.maps), .initial = 1},
                   {CVD_ATTRIBUTE("width", INT, roi_align.sizes[0]), .initial = 1},
                   {CVD_ATTRIBUTE("height", INT, roi_align.sizes[1]), .initial = 1},
                   {CVD_ATTRIBUTE("columns", INT, roi_align.bins[0]), .initial = 1},
                   {CVD_ATTRIBUTE("rows", INT, roi_align.bins[1]), .initial = 1},
                   {CVD_ATTRIBUTE("samples", INT, roi_align.samples)},
                   {CVD_ATTRIBUTE("scale", FLOAT, roi_align.scale), .required = true},
                   {CVD_ATTRIBUTE("aligned", FLAG, roi_align.aligned)},
                   {CVD_ATTRIBUTE("max", FLAG, roi_align.max)}},
    .least_inputs = 3,
    .most_inputs = 3,
    .shape_is_given = true,
    .multiply_adds = true,
    .numerics = {.coordinate_inputs = 1U << BOXES, .mixes_types = true},
    .infer = infer,
    .terms = terms,
    .reference = reference,
    .test_data = test_data,
};
