/* port.h: a named input or output of a network. */
#pragma once

#include "base/error.h"
#include "graph/declaration.h"
#include "graph/preprocessing.h"
#include "graph/type.h"

typedef struct {
    char *name;
    int tensor;
    /* As callers see it: the tensor's own shape, or another with the same elements in row-major
     * order. Tensors have rank 2 or 4, while this may have any. No tensor is empty, so an empty
     * port has a tensor of one element, which is never transferred. */
    cvd_shape shape;
    cvd_type type;            /* in requests and replies, however the tensor is stored */
    cvd_declaration declared; /* what a configuration tells callers instead */

    /* For inputs, by channel: a UINT8 pixel p stands for p * pixel_gain[c] + pixel_bias[c]. */
    float *pixel_gain, *pixel_bias;
    cvd_preprocessing preprocessing; /* for photographs */

    /* For an output whose size depends on the data. Its shape has the capacity along counted_axis,
     * and counted_by names the hidden output that holds the real size. Otherwise that is NULL. */
    char *counted_by;
    int counted_axis;
    /* For a hidden output of run-time checks: a message for each element, each ending in a newline.
     * A row in which an element is false fails with that message. Otherwise it is NULL. */
    char *checks;
} cvd_port;

void cvd_port_release(cvd_port *port); /* frees what it owns */

static inline bool cvd_port_is_empty(const cvd_port *port)
{
    return cvd_shape_elements(&port->shape) == 0;
}

/* Inputs of floats or UINT8 take pixels, and FP32, FP16 and UINT8 data alike. Other inputs take
 * only their own type. */
static inline bool cvd_type_holds_pixels(cvd_type type)
{
    return !cvd_type_is_integer(type) || type == CVD_TYPE_UINT8;
}

/* Whether the input is a grey or colour picture. If so, *out describes it. */
bool cvd_port_frame(const cvd_port *input, cvd_frame *out);

/* Pixels arrive as RGB, so they are reversed for a network that takes BGR. But if the model itself
 * declares a UINT8 input, such a tensor is already in the network's order. */
static inline bool cvd_port_reverses_bytes(const cvd_port *input)
{
    return input->preprocessing.order == CVD_ORDER_BGR && input->type != CVD_TYPE_UINT8;
}

/* Fails if the input must refuse photographs and UINT8 data, because nobody has said what numbers
 * the network expects for them. The error lists the options that say so. */
cvd_status cvd_port_check_pixels(const cvd_port *input, cvd_error *err);
