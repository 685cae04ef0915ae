#include "backend/operators/selection_cases.h"

#include "graph/build/selection.h"

#include <stdio.h>

/* An input whose first axis is the batch. */
static cvd_array *input(cvd_builder *b, cvd_type type, cvd_shape shape)
{
    char name[16];
    snprintf(name, sizeof name, "x%d", b->graph->input_count);
    shape.dims[0] = b->graph->batched ? CVD_BATCH : 2;
    return cvd_build_input(b, name, &shape, type);
}

static cvd_array *line(cvd_builder *b, cvd_type type, int64_t length)
{
    return input(b, type, (cvd_shape){2, {0, length}});
}

static cvd_array *setting(cvd_builder *b, cvd_type type)
{
    return input(b, type, (cvd_shape){1, {0}});
}

/* A trial's integers have only 18 values, so the radix select must go on into the indices. */
void top_k_cases(cvd_builder *b)
{
    cvd_build_top_k(b, line(b, CVD_TYPE_FLOAT, 1), 1, false, NULL);
    cvd_build_top_k(b, line(b, CVD_TYPE_FLOAT, 8400), 300, false, NULL);
    cvd_build_top_k(b, line(b, CVD_TYPE_INT64, 24000), 300, true, NULL);
    cvd_build_top_k(b, line(b, CVD_TYPE_FLOAT, 3001), 1024, true, NULL);
    cvd_build_top_k(b, line(b, CVD_TYPE_FLOAT, 3001), 1025, false, NULL);
    cvd_build_top_k(b, line(b, CVD_TYPE_INT64, 2050), 2050, false, NULL);
    cvd_build_top_k(b, input(b, CVD_TYPE_FLOAT, (cvd_shape){3, {0, 13, 77}}), 5, true,
                    input(b, CVD_TYPE_INT64, (cvd_shape){2, {0, 13}}));
    cvd_build_top_k(b, line(b, CVD_TYPE_FLOAT, 700), 400, false, setting(b, CVD_TYPE_INT64));
}

void nonzero_cases(cvd_builder *b)
{
    cvd_build_nonzero(b, line(b, CVD_TYPE_FLOAT, 1), 1);
    cvd_build_nonzero(b, line(b, CVD_TYPE_FLOAT, 17001), 17001);
    cvd_build_nonzero(b, line(b, CVD_TYPE_INT64, 333), 7);
    cvd_build_nonzero(b, input(b, CVD_TYPE_FLOAT, (cvd_shape){3, {0, 5, 33}}), 20);
}

static cvd_suppression suppression(cvd_builder *b, int64_t classes, int64_t boxes, int64_t capacity)
{
    return (cvd_suppression){.boxes = input(b, CVD_TYPE_FLOAT, (cvd_shape){3, {0, boxes, 4}}),
                             .scores =
                                 input(b, CVD_TYPE_FLOAT, (cvd_shape){3, {0, classes, boxes}}),
                             .iou = setting(b, CVD_TYPE_FLOAT),
                             .capacity = capacity};
}

void nms_cases(cvd_builder *b)
{
    const cvd_suppression lone = suppression(b, 1, 1, 1), rounds = suppression(b, 1, 2300, 2300);
    cvd_build_nms(b, &lone);
    cvd_build_nms(b, &rounds);
    cvd_suppression classes = suppression(b, 7, 333, 45);
    classes.count = setting(b, CVD_TYPE_INT64);
    classes.limit = setting(b, CVD_TYPE_INT64);
    classes.least_score = setting(b, CVD_TYPE_FLOAT);
    cvd_build_nms(b, &classes);
    classes.centres = true;
    cvd_build_nms(b, &classes);
}
