/* output.h: one output of one request, just as its caller gets it. */
#pragma once

#include "graph/dense.h"
#include "graph/model.h"

typedef struct {
    cvd_type type;
    cvd_shape shape;      /* over all rows, and with a counted axis at its real size */
    const void *data;     /* dense and row-major */
    int64_t count;        /* of elements */
    int64_t counted_size; /* of the counted axis; 0 if there is none */
} cvd_output;

/* All but the data. Several runs of a model of fixed shapes are joined along the first axis if that
 * is the inputs' own, and otherwise along a new one. */
cvd_output cvd_output_describe(const cvd_graph *graph, const cvd_port *port, int64_t rows,
                               int64_t counted_size);

static inline size_t cvd_output_bytes(const cvd_output *output)
{
    return (size_t)output->count * cvd_type_bytes(output->type);
}

/* The most that an output can take over that many rows. */
static inline int64_t cvd_output_capacity_bytes(const cvd_port *port, int rows)
{
    return rows * cvd_shape_elements(&port->shape) * (int64_t)cvd_type_bytes(port->type);
}

/* One tensor cannot hold rows of several sizes, so this fails unless the two are equal. */
cvd_status cvd_output_check_sizes(const cvd_port *port, int64_t size, int64_t other_size,
                                  cvd_error *err);

/* Elements from `first` on as floats: the output's own if they are FP32, and otherwise converted
 * into `room`, which holds `count`. */
const float *cvd_output_floats(const cvd_output *output, int64_t first, int64_t count, float *room);

bool cvd_output_is_finite(const cvd_output *output);
