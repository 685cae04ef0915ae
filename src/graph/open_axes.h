/* open_axes.h: the sizes that a model leaves to its requests, and its graph for each of them.
 * It is read-only once the model is loaded, and any thread may use it.
 *
 * "Sizes" are always one shape for each input, as its port would have it. */
#pragma once

#include "graph/model.h"

typedef struct {
    unsigned axes;    /* a bit for each axis whose size a request chooses */
    unsigned growing; /* those that were found to take more than one size */
    cvd_shape limit;  /* the most on each axis, or of rank 0 if only the elements are limited */
    int64_t most_elements;
} cvd_open_input;

/* The caller destroys *out, after a failure too. Deferred filters are as in cvd_layer.origin. */
typedef cvd_status cvd_graph_importer(void *source, const cvd_shape *sizes, bool defers_filters,
                                      cvd_graph **out, cvd_error *err);
typedef cvd_status cvd_graph_finisher(const void *context, cvd_graph *graph, cvd_error *err);

struct cvd_open_axes {
    const cvd_model *first; /* which owns this */
    cvd_open_input *inputs;
    cvd_shape *largest;      /* sizes at the limit that the graph takes, for reserving memory */
    int64_t multiple, least; /* growing axes take the multiples of the one, from the other on */
    unsigned output_axes[CVD_MAX_PORTS]; /* those that vary, by position in the file */

    cvd_graph_importer *import; /* gives an optimised graph */
    void (*close)(void *source);
    void *source;
    cvd_graph_finisher *finish; /* optional: what else was done to the first shape's graph */
    void *finish_context;       /* one block from malloc */
};

void cvd_open_axes_destroy(cvd_open_axes *open); /* accepts NULL */

static inline bool cvd_axis_is_in(unsigned axes, int axis)
{
    return axes >> axis & 1;
}

/* The first shape's sizes, in memory that the caller frees. NULL if that ran out. */
cvd_shape *cvd_sizes_of(const cvd_model *model);
bool cvd_model_has_sizes(const cvd_model *model, const cvd_shape *sizes);
/* Appends "a=3x8x8,b=4", as --input-shape takes each part. */
void cvd_sizes_name(const cvd_model *model, const cvd_shape *sizes, cvd_text *out);
/* Appends the limit in words: "x=3x640x640", or "x with 7077888 elements". */
void cvd_open_axes_name_limit(const cvd_open_axes *open, cvd_text *out);

/* A copy of the port, which borrows what that owns, with another shape. */
cvd_port cvd_port_resized(const cvd_port *port, const cvd_shape *shape);
/* The input's shape with its open axes taken from `seen`, which is a shape as callers give it. One
 * of the wrong rank changes nothing. */
cvd_shape cvd_open_axes_read(const cvd_open_axes *open, int input, const cvd_shape *seen);
/* Refuses an input's shape that is empty or past the limit. */
cvd_status cvd_open_axes_check(const cvd_open_axes *open, int input, const cvd_shape *shape,
                               cvd_error *err);
/* The shape at which a photograph goes in: its own size, as nearly as the graph and the limit
 * allow. The input must be a picture. */
cvd_shape cvd_open_axes_fit_picture(const cvd_open_axes *open, int input, int64_t width,
                                    int64_t height);

/* The model at other sizes, which takes a few milliseconds or more. The caller owns *out, which
 * borrows from the first shape. CVD_EINVAL says which sizes would fit. */
cvd_status cvd_model_specialise(cvd_model **out, const cvd_open_axes *open, const cvd_shape *sizes,
                                cvd_error *err);
