/* selection.h: the builder's operations that rank elements or pick some of them, along the last
 * axis. Each row of a batch is on its own. A count is an int64 array that says how many elements
 * along that axis are in use, and has the shape of the others, or of their first few. */
#pragma once

#include "graph/build/builder.h"

/* Both are NULL after a failure. */
typedef struct {
    cvd_array *values, *indices;
} cvd_best;

/* The k best elements, best first. If there is a count, only that many take part. */
cvd_best cvd_build_top_k(cvd_builder *b, cvd_array *x, int64_t k, bool smallest, cvd_array *count);

/* Indices, followed by zeros up to their capacity. Both are NULL after a failure. */
typedef struct {
    cvd_array *indices, *count;
} cvd_picked;

/* The count is of all elements that are not 0, so it may pass the capacity. */
cvd_picked cvd_build_nonzero(cvd_builder *b, cvd_array *x, int64_t capacity);

/* See graph/ops/selection/nms.c. The arrays from `count` on are scalars, or are shaped as counts.
 */
typedef struct {
    cvd_array *boxes;  /* [..., boxes, 4] */
    cvd_array *scores; /* [..., classes, boxes] */
    cvd_array *count;  /* of the boxes; NULL for all */
    cvd_array *limit;  /* of those kept in each class; NULL for the capacity */
    cvd_array *iou;
    cvd_array *least_score; /* NULL for none */
    int64_t capacity;
    bool centres;
} cvd_suppression;

/* The boxes that are kept in each class. */
cvd_picked cvd_build_nms(cvd_builder *b, const cvd_suppression *nms);
