/* nms: greedy non-maximum suppression. Each line of scores is one class of one set of boxes. Going
 * from the best score down, a box is kept unless its intersection over union with a kept one is
 * above the threshold. The outputs are the kept boxes' indices, followed by zeros, and how many
 * they are. A box is a pixel of four channels: two opposite corners, or a centre and a size. */
#include "base/random.h"
#include "graph/ops/nest.h"
#include "graph/ops/selection/lines.h"

#include <math.h>
#include <stdlib.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *outputs, cvd_error *err)
{
    const cvd_shape *scores = &inputs[CVD_NMS_SCORES], *boxes = &inputs[CVD_NMS_BOXES];
    const int64_t length = scores->dims[1], sets = cvd_line_count(boxes) / length;
    if (boxes->dims[1] != 4 || cvd_line_count(boxes) % length != 0 ||
        cvd_line_count(scores) % sets != 0)
        return cvd_fail(err, CVD_EINVAL, "boxes %s do not suit scores %s",
                        cvd_shape_format(boxes).text, cvd_shape_format(scores).text);
    CVD_TRY(cvd_check_range("capacity", operation->nms.capacity, 1, (int)length, err));
    outputs[0].dims[1] = operation->nms.capacity;
    outputs[1].dims[1] = 1;
    return cvd_check_settings(scores, inputs + CVD_NMS_COUNT, input_count - CVD_NMS_COUNT, err);
}

typedef struct {
    double low[2], high[2];
} box;

static box read_box(const cvd_operands *x, int64_t pixel)
{
    box out;
    for (int axis = 0; axis < 2; axis++) {
        const double a = cvd_read_pixel(x, CVD_NMS_BOXES, pixel, axis);
        const double b = cvd_read_pixel(x, CVD_NMS_BOXES, pixel, axis + 2);
        out.low[axis] = x->operation->nms.centres ? a - b / 2 : fmin(a, b);
        out.high[axis] = x->operation->nms.centres ? a + b / 2 : fmax(a, b);
    }
    return out;
}

static bool overlap(const box *a, const box *b, double threshold)
{
    double shared = 1, area_a = 1, area_b = 1;
    for (int axis = 0; axis < 2; axis++) {
        shared *= fmax(fmin(a->high[axis], b->high[axis]) - fmax(a->low[axis], b->low[axis]), 0);
        area_a *= a->high[axis] - a->low[axis];
        area_b *= b->high[axis] - b->low[axis];
    }
    return shared > 0 && shared / (area_a + area_b - shared) > threshold;
}

/* Gives the number of boxes kept, or -1 if memory runs out. */
static int64_t suppress(const cvd_operands *x, int64_t line, double *indices)
{
    const int64_t *scores = x->input_dims[CVD_NMS_SCORES], length = scores[CVD_C];
    const int64_t sets =
        x->input_dims[CVD_NMS_BOXES][CVD_N] * cvd_lines_per_image(x, CVD_NMS_BOXES) / length;
    const int64_t set = line * sets / (scores[CVD_N] * cvd_lines_per_image(x, CVD_NMS_SCORES));
    const int64_t count = cvd_read_count(x, CVD_NMS_COUNT, line, length);
    const int64_t limit = cvd_read_count(x, CVD_NMS_LIMIT, line, x->operation->nms.capacity);
    const double threshold = cvd_read_setting(x, CVD_NMS_IOU, line);
    cvd_ranked *ranked = cvd_rank_line(x, line, count, false);
    box *boxes = calloc((size_t)limit + 1, sizeof *boxes);
    int64_t kept = ranked && boxes ? 0 : -1;
    for (int64_t i = 0; kept >= 0 && i < count && kept < limit; i++) {
        bool stays = x->input_count <= CVD_NMS_LEAST_SCORE ||
                     ranked[i].value > cvd_read_setting(x, CVD_NMS_LEAST_SCORE, line);
        boxes[kept] = read_box(x, set * length + ranked[i].index);
        for (int64_t earlier = 0; stays && earlier < kept; earlier++)
            stays = !overlap(&boxes[earlier], &boxes[kept], threshold);
        if (stays)
            indices[kept++] = (double)ranked[i].index;
    }
    free(ranked);
    free(boxes);
    return kept;
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    const int64_t lines = cvd_lines_per_image(x, 0), capacity = x->operation->nms.capacity;
    for (int64_t own = 0; own < lines; own++) {
        int64_t kept = suppress(x, image * lines + own, outputs[0] + own * capacity);
        if (kept < 0)
            return false;
        outputs[1][own] = (double)kept;
        for (; kept < capacity; kept++)
            outputs[0][own * capacity + kept] = 0;
    }
    return true;
}

/* Boxes lie on a coarse grid, where areas are exact and no ratio of them is within rounding of the
 * threshold without being equal to it. So every precision decides as the reference does. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    const int64_t capacity = operation->nms.capacity;
    for (int64_t i = 0; i < count; i++) {
        if (input == CVD_NMS_BOXES)
            values[i] = (float)cvd_random_below(random, 16);
        else if (input == CVD_NMS_COUNT || input == CVD_NMS_LIMIT)
            values[i] =
                (float)cvd_random_below(random, (input == CVD_NMS_COUNT ? 8 : 2) * capacity);
        else if (input == CVD_NMS_IOU)
            values[i] = (float)cvd_random_below(random, 7) / 8;
    }
}

const cvd_operator cvd_op_nms = {
    .name = "nms",
    .attributes = {{CVD_ATTRIBUTE("capacity", INT, nms.capacity), .required = true},
                   {CVD_ATTRIBUTE("centres", FLAG, nms.centres)}},
    .least_inputs = CVD_NMS_LEAST_SCORE,
    .most_inputs = CVD_NMS_LEAST_SCORE + 1,
    .further_outputs = 1,
    .numerics = {.effect = CVD_COMPARES,
                 .coordinate_inputs = ~0U,
                 .mixes_types = true}, /* thresholds and scores too */
    .infer = infer,
    .reference_image = reference_image,
    .test_data = test_data,
};
