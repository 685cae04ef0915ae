/* reference.h: what a step computes, one element at a time, in double precision and plain loops.
 * Every algorithm of every backend is checked against it. */
#pragma once

#include "backend/step.h"

/* An input's numbers on the host, laid out as its view says. If period is not 0 they repeat after
 * that many, and `elements` holds one period and then one more pixel. */
typedef struct {
    const float *elements;
    int64_t period;
} cvd_reference_input;

/* A computed element, kept in case it is asked for again. */
typedef struct {
    int64_t place; /* its offset plus 1; 0 while there is none */
    double element;
} cvd_remembered;

enum { CVD_REMEMBERED_PER_VALUE = 16381 }; /* a prime, so that the rows of a window rarely clash */

/* The last image that an operator's reference_image made. It starts zeroed. */
typedef struct {
    const cvd_node *node;
    int64_t image;
    double *elements; /* of all the node's outputs; the owner frees them */
} cvd_reference_image;

typedef struct {
    const cvd_step *step;                       /* with weights that the host can read */
    cvd_reference_input inputs[CVD_MAX_VALUES]; /* by value index */
    cvd_remembered *memory;                     /* NULL, or that many zeroed slots for each value */
    cvd_reference_image *last_image;            /* optional */
} cvd_reference;

/* One element of any of the step's values. For a quantised value it is rounded, and scaled back. */
double cvd_reference_at(const cvd_reference *reference, int value, cvd_point at);

/* The two halves of that for a node's output. cvd_view_round changes only a quantised or an integer
 * view's. */
double cvd_reference_unrounded_at(const cvd_reference *reference, int value, cvd_point at);
double cvd_view_round(const cvd_view *view, double number);

/* Where the point lies in the view's memory, in elements, and the reverse. */
int64_t cvd_point_offset(const cvd_view *view, cvd_point at);
cvd_point cvd_point_at_offset(const cvd_view *view, int64_t offset);
