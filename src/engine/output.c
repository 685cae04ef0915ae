#include "engine/output.h"

#include "base/arith.h"

#include <inttypes.h>

static cvd_shape shape_over_rows(const cvd_graph *graph, const cvd_port *port, cvd_shape shape,
                                 int64_t rows)
{
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == CVD_BATCH) {
            shape.dims[axis] = rows;
            return shape;
        }
    }
    const int64_t images = cvd_max(graph->inputs[0].shape.dims[0], 1);
    const bool first_is_counted = port->counted_by && port->counted_axis == 0;
    if ((shape.rank > 0 && shape.dims[0] == images && !first_is_counted) ||
        shape.rank == CVD_MAX_RANK) {
        shape.dims[0] = rows * shape.dims[0];
    } else if (rows > 1) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof *shape.dims);
        shape.dims[0] = rows;
    }
    return shape;
}

cvd_output cvd_output_describe(const cvd_graph *graph, const cvd_port *port, int64_t rows,
                               int64_t counted_size)
{
    cvd_shape shape = *cvd_port_shape(port);
    if (port->counted_by)
        shape.dims[port->counted_axis] = counted_size;
    return (cvd_output){.type = port->type,
                        .shape = shape_over_rows(graph, port, shape, rows),
                        .count = rows * cvd_shape_elements(&shape),
                        .counted_size = counted_size};
}

cvd_status cvd_output_check_sizes(const cvd_port *port, int64_t size, int64_t other_size,
                                  cvd_error *err)
{
    if (size == other_size)
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "axis %d of output \"%s\" has size %" PRId64 " for one row and %" PRId64
                    " for another, which one tensor cannot hold; give the rows one at a time",
                    port->counted_axis, port->name, size, other_size);
}

const float *cvd_output_floats(const cvd_output *output, int64_t first, int64_t count, float *room)
{
    if (output->type == CVD_TYPE_FLOAT)
        return (const float *)output->data + first;
    for (int64_t i = 0; i < count; i++)
        room[i] = cvd_dense_float(output->data, output->type, first + i);
    return room;
}

/* Without a branch, and in blocks of a fixed length, so that -O2 vectorises it. */
static bool any_non_finite(const float *values, size_t count)
{
    enum { BLOCK = 16, EXPONENT = 0x7f800000, EXPONENT_ONE = 0x00800000 };
    uint32_t carries = 0;
    size_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (size_t j = 0; j < BLOCK; j++)
            carries |= (cvd_float_bits(values[i + j]) & EXPONENT) + EXPONENT_ONE;
    for (; i < count; i++)
        carries |= (cvd_float_bits(values[i]) & EXPONENT) + EXPONENT_ONE;
    return carries >> 31;
}

bool cvd_output_is_finite(const cvd_output *output)
{
    enum { HALF_EXPONENT = 0x7c00 };
    if (output->type == CVD_TYPE_FLOAT)
        return !any_non_finite(output->data, (size_t)output->count);
    bool finite = true;
    for (int64_t i = 0; output->type == CVD_TYPE_FLOAT16 && i < output->count; i++)
        finite &= (((const cvd_half *)output->data)[i] & HALF_EXPONENT) != HALF_EXPONENT;
    return finite;
}
