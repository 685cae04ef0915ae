/* indexing.h: the attributes of the operators in ops/indexing. They are plain data. */
#pragma once

#include <stdbool.h>

/* A tensor's elements, counted in the order of memory, seen as [outer][extent][inner]. A line is
 * the `extent` elements that share the other two indices. */
typedef struct {
    int extent, inner;
} cvd_line_layout;

typedef enum {
    CVD_SCATTER_REPLACE,
    CVD_SCATTER_ADD,
    CVD_SCATTER_MUL,
    CVD_SCATTER_MAX,
    CVD_SCATTER_MIN,
    CVD_SCATTER_MEAN
} cvd_scatter_reduction;

typedef struct {
    cvd_line_layout lines;
    cvd_scatter_reduction reduction;
} cvd_scatter;

typedef struct {
    cvd_line_layout lines;
    bool exclusive, reverse;
} cvd_cumulative_sum;

typedef enum { CVD_SAMPLE_LINEAR, CVD_SAMPLE_NEAREST, CVD_SAMPLE_CUBIC } cvd_sample_mode;
typedef enum { CVD_PAD_ZEROS, CVD_PAD_BORDER, CVD_PAD_REFLECTION } cvd_sample_padding;

typedef enum {
    CVD_UNIT_EDGES,   /* -1 and 1 are the outer edges of the first and the last pixel */
    CVD_UNIT_CENTRES, /* they are those pixels' centres, as with align_corners */
    CVD_IN_PIXELS     /* the pixels' centres are 0, 1, 2 and so on */
} cvd_coordinates;

enum { CVD_MAX_SAMPLED_AXES = 3 };

typedef struct {
    int sizes[CVD_MAX_SAMPLED_AXES]; /* of a map: its width, height and depth */
    cvd_sample_mode interpolation;
    cvd_sample_padding padding;
    cvd_coordinates coordinates;
} cvd_grid_sample;

typedef struct {
    int sizes[2], bins[2]; /* of a map and of a box's result, each with the width first */
    int maps;              /* in one row */
    int samples;           /* along each side of a bin; 0 for about one to a pixel */
    float scale;           /* from the boxes' units to pixels */
    bool aligned, max;
} cvd_roi_align;
