/* lines.h: what the operators that select from lines share. A line is the channels of one pixel.
 * A setting, such as a count or a threshold, is an input of one channel. Its pixels are shared out
 * evenly among the lines, so there may be one for all, one per image or one per line. */
#pragma once

#include "graph/operator.h"

/* In one image, if the batch is open. */
static inline int64_t cvd_line_count(const cvd_shape *shape)
{
    return cvd_shape_elements(shape) / shape->dims[1];
}

cvd_status cvd_check_settings(const cvd_shape *lines, const cvd_shape *settings, int count,
                              cvd_error *err);

/* The rest is for references. Lines are counted through all images. */
static inline int64_t cvd_lines_per_image(const cvd_operands *x, int input)
{
    return x->input_dims[input][CVD_H] * x->input_dims[input][CVD_W];
}

/* The setting for a line of the first input. */
double cvd_read_setting(const cvd_operands *x, int input, int64_t line);
/* Likewise, as a whole number from 0 to `most`. */
int64_t cvd_read_count(const cvd_operands *x, int input, int64_t line, int64_t most);

typedef struct {
    double value;
    int64_t index;
} cvd_ranked;

/* The line of the first input, of which the first `count` elements are sorted. NaN is the largest
 * number, and ties go to the lower index. The caller frees it; NULL if memory runs out. */
cvd_ranked *cvd_rank_line(const cvd_operands *x, int64_t line, int64_t count, bool ascending);

/* The inputs of nms. Those after the boxes are settings: how many boxes take part, how many may be
 * kept, the threshold of overlap, and optionally what a score must be above. */
enum {
    CVD_NMS_SCORES,
    CVD_NMS_BOXES,
    CVD_NMS_COUNT,
    CVD_NMS_LIMIT,
    CVD_NMS_IOU,
    CVD_NMS_LEAST_SCORE
};
