/* The size at which a file goes into a model whose requests choose their sizes. */
#include "formats/samples/reader.h"

#include "graph/open_axes.h"

#include <string.h>

/* An array is never resized. It may lack the first axis, or have its channels at the other end. */
static cvd_shape size_array(const cvd_open_axes *open, int input, const cvd_sample_target *to,
                            const cvd_npy *array, int64_t *items)
{
    const cvd_shape *declared = cvd_port_shape(to->port);
    cvd_shape seen = array->shape;
    if (to->is_picture && !to->port->declared.reshaped && seen.rank == 2)
        seen.dims[seen.rank++] = 1;
    if (seen.rank == declared->rank - 1) {
        memmove(seen.dims + 1, seen.dims, (size_t)seen.rank++ * sizeof *seen.dims);
        seen.dims[0] = 1;
    }
    const int64_t *dims = seen.dims, channels = to->frame.channels;
    const bool last = to->frame.channels_last;
    if (to->is_picture && !to->port->declared.reshaped && seen.rank == 4 &&
        dims[last ? 3 : 1] != channels && dims[last ? 1 : 3] == channels)
        seen = last ? (cvd_shape){4, {dims[0], dims[2], dims[3], dims[1]}}
                    : (cvd_shape){4, {dims[0], dims[3], dims[1], dims[2]}};
    cvd_shape shape = cvd_open_axes_read(open, input, &seen);
    if (to->shape->dims[0] == CVD_BATCH) {
        shape.dims[0] = CVD_BATCH;
        *items = seen.rank == declared->rank && seen.dims[0] > 1 ? seen.dims[0] : 1;
    }
    return shape;
}

cvd_status cvd_sample_own_size(cvd_shape *out, int64_t *items, const cvd_open_axes *open, int input,
                               const void *bytes, size_t length, cvd_error *err)
{
    enum { FIRST_SIDEWAYS_ORIENTATION = 5 };
    const cvd_sample_target to = cvd_sample_target_of(open->first->graph, input, 0);
    cvd_error unused;
    cvd_npy array, picture;
    cvd_image image = {0};
    *out = *to.shape;
    *items = 1;
    if (!cvd_sample_is(bytes, length, "npy")) {
        if (!to.is_picture || !cvd_sample_format(bytes, length) ||
            cvd_sample_decode(&image, bytes, length, false, &unused))
            return CVD_OK;
        *out = image.orientation < FIRST_SIDEWAYS_ORIENTATION
                   ? cvd_open_axes_fit_picture(open, input, image.width, image.height)
                   : cvd_open_axes_fit_picture(open, input, image.height, image.width);
    } else if (cvd_npy_parse(&array, bytes, length, &unused) == CVD_OK) {
        *out = to.is_picture && cvd_npy_is_uint8(&array) && cvd_npy_as_picture(&picture, &array)
                   ? cvd_open_axes_fit_picture(open, input, picture.shape.dims[2],
                                               picture.shape.dims[1])
                   : size_array(open, input, &to, &array, items);
    }
    return cvd_open_axes_check(open, input, out, err);
}
