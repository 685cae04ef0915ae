/* Converts a .npy array into an input's values. Axes are added and reordered by changing the
 * strides, so the array is not copied for that. */
#include "formats/samples/reader.h"

#include "base/arith.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Gives the array the input's rank, by a first axis of 1 if it has none. */
static cvd_npy with_first_axis(cvd_npy array, int rank)
{
    if (array.shape.rank != rank - 1)
        return array;
    for (int axis = array.shape.rank++; axis > 0; axis--) {
        array.shape.dims[axis] = array.shape.dims[axis - 1];
        array.strides[axis] = array.strides[axis - 1];
    }
    array.shape.dims[0] = 1;
    return array;
}

/* Transposes an array of rank 4. */
static cvd_npy with_axes(const cvd_npy *array, const int order[4])
{
    cvd_npy moved = *array;
    for (int axis = 0; axis < 4; axis++) {
        moved.shape.dims[axis] = array->shape.dims[order[axis]];
        moved.strides[axis] = array->strides[order[axis]];
    }
    return moved;
}

static const int to_channels_first[] = {0, 3, 1, 2}, to_channels_last[] = {0, 2, 3, 1};

/* A lone plane, [H, W], as [1, H, W, 1]; any other array as it is. */
static cvd_npy with_grey_axis(cvd_npy array)
{
    if (array.shape.rank == 2)
        array.shape.dims[array.shape.rank++] = 1;
    return with_first_axis(array, 4);
}

static bool has_items_of(const cvd_npy *array, const cvd_shape *shape)
{
    cvd_shape wanted = *shape;
    if (wanted.dims[0] != 0) /* a scalar or an empty input is one item */
        wanted.dims[0] = cvd_max(array->shape.dims[0], 1);
    return cvd_shape_equal(&array->shape, &wanted);
}

bool cvd_npy_as_items(cvd_npy *out, const cvd_npy *array, const cvd_sample_target *to)
{
    *out = to->is_picture ? with_grey_axis(*array) : with_first_axis(*array, to->shape->rank);
    if (has_items_of(out, to->shape))
        return true;
    if (!to->is_picture || out->shape.rank != 4)
        return false;
    *out = with_axes(out, to->frame.channels_last ? to_channels_last : to_channels_first);
    return has_items_of(out, to->shape);
}

/* Where the index-th element in row-major order is stored. */
static int64_t offset_of(const cvd_npy *array, int64_t index)
{
    int64_t offset = 0;
    for (int axis = array->shape.rank - 1; axis >= 0; axis--) {
        offset += index % array->shape.dims[axis] * array->strides[axis];
        index /= array->shape.dims[axis];
    }
    return offset;
}

static cvd_status take_numbers(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                               cvd_error *err)
{
    for (int64_t i = 0; i < out->items * to->item_elements; i++) {
        const double value = cvd_npy_element(array, offset_of(array, i));
        if (isfinite(value) && fabs(value) > FLT_MAX)
            return cvd_fail(err, CVD_EINVAL, "the array holds %g, which does not fit in FP32",
                            value);
        out->values[i] = (float)value;
    }
    return CVD_OK;
}

static cvd_status take_integers(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                                cvd_error *err)
{
    const cvd_type_facts *type = cvd_type_of(to->port->type);
    for (int64_t i = 0; i < out->items * to->item_elements; i++) {
        const int64_t offset = offset_of(array, i);
        int64_t value;
        if (!cvd_npy_integer(array, offset, &value) || value < type->least || value > type->most)
            return cvd_fail(err, CVD_EINVAL,
                            "the array holds %.17g, expected whole numbers from %" PRId64
                            " to %" PRId64 " for %s",
                            cvd_npy_element(array, offset), type->least, type->most, type->name);
        out->values[i] = (float)value;
        if (out->integers)
            out->integers[i] = value;
    }
    return CVD_OK;
}

/* For uint8 pictures that have the input's size already. */
static cvd_status take_pixels(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                              cvd_error *err)
{
    const cvd_npy packed = to->frame.channels_last ? *array : with_axes(array, to_channels_last);
    uint8_t *pixels = calloc((size_t)to->item_elements, 1);
    if (!pixels)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    for (int64_t item = 0; item < out->items; item++) {
        for (int64_t i = 0; i < to->item_elements; i++)
            pixels[i] = packed.data[offset_of(&packed, item * to->item_elements + i)];
        cvd_sample_normalise(out->values + item * to->item_elements, pixels,
                             cvd_port_reverses_bytes(to->port), to);
    }
    free(pixels);
    out->normalised = true;
    return CVD_OK;
}

/* A uint8 array that is not a picture is normalised as a UINT8 tensor in a request is. */
static void scale_bytes(cvd_sample *out, const cvd_sample_target *to)
{
    const cvd_shape *tensor = to->tensor;
    const int64_t channels = tensor->dims[1];
    const int64_t area = tensor->rank == 4 ? tensor->dims[2] * tensor->dims[3] : 1;
    for (int64_t i = 0; i < out->items * to->item_elements; i++) {
        const int64_t c = i / area % channels;
        out->values[i] = out->values[i] * to->port->pixel_gain[c] + to->port->pixel_bias[c];
    }
    out->normalised = true;
}

bool cvd_npy_as_picture(cvd_npy *out, const cvd_npy *array)
{
    *out = with_grey_axis(*array);
    if (out->shape.rank != 4 || out->shape.dims[0] != 1 || cvd_shape_elements(&out->shape) == 0)
        return false;
    if (out->shape.dims[3] > CVD_COLOURS + 1)
        *out = with_axes(out, to_channels_last);
    const int64_t channels = out->shape.dims[3];
    return channels == 1 || channels == CVD_COLOURS || channels == CVD_COLOURS + 1;
}

static cvd_status copy_picture(cvd_image *image, const cvd_npy *array, cvd_error *err)
{
    const int64_t *dims = array->shape.dims, *strides = array->strides;
    const int64_t next_colour = dims[3] == 1 ? 0 : strides[3];
    CVD_TRY(cvd_image_begin(image, dims[2], dims[1], true, err));
    uint8_t *out = image->pixels;
    for (int64_t y = 0; y < dims[1]; y++)
        for (int64_t x = 0; x < dims[2]; x++)
            for (int c = 0; c < CVD_COLOURS; c++)
                *out++ = array->data[y * strides[1] + x * strides[2] + c * next_colour];
    return CVD_OK;
}

cvd_status cvd_sample_take_items(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                                 cvd_error *err)
{
    const bool takes_pixels = cvd_type_holds_pixels(to->port->type);
    if (takes_pixels && cvd_npy_is_uint8(array))
        CVD_TRY(cvd_port_check_pixels(to->port, err));
    CVD_TRY(cvd_sample_reserve(out, to, cvd_max(array->shape.dims[0], 1), err));
    if (!takes_pixels)
        return take_integers(out, to, array, err);
    if (cvd_npy_is_uint8(array) && to->is_picture)
        return take_pixels(out, to, array, err);
    CVD_TRY(take_numbers(out, to, array, err));
    if (cvd_npy_is_uint8(array))
        scale_bytes(out, to);
    return CVD_OK;
}

/* Whether the array has the `dims` of a config.pbtxt whose `reshape` gives the input's shape. */
static bool has_declared_shape(const cvd_npy *array, const cvd_port *port)
{
    cvd_shape wanted = *cvd_port_shape(port);
    const cvd_shape given = with_first_axis(*array, wanted.rank).shape;
    for (int axis = 0; axis < wanted.rank; axis++)
        if (wanted.dims[axis] == CVD_BATCH)
            wanted.dims[axis] = cvd_max(given.dims[axis], 1);
    return port->declared.reshaped && cvd_shape_equal(&given, &wanted);
}

/* A reshape keeps the row-major order, which need not be the file's, so the elements are copied. */
static cvd_status take_reshaped(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                                cvd_error *err)
{
    const int64_t count = cvd_shape_elements(&array->shape), bytes = array->element_bytes;
    uint8_t *data = calloc((size_t)count, (size_t)bytes);
    if (!data)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    for (int64_t i = 0; i < count; i++)
        memcpy(data + i * bytes, array->data + offset_of(array, i) * bytes, (size_t)bytes);
    cvd_npy packed = *array;
    packed.data = data;
    packed.shape = *to->shape;
    packed.shape.dims[0] = count / to->item_elements;
    int64_t stride = 1;
    for (int axis = packed.shape.rank - 1; axis >= 0; axis--) {
        packed.strides[axis] = stride;
        stride *= packed.shape.dims[axis];
    }
    const cvd_status status = cvd_sample_take_items(out, to, &packed, err);
    free(data);
    return status;
}

cvd_status cvd_sample_take_array(cvd_sample *out, cvd_image *image, const cvd_sample_target *to,
                                 const cvd_npy *array, cvd_error *err)
{
    if (cvd_shape_elements(&array->shape) == 0 && !cvd_port_is_empty(to->port))
        return cvd_fail(err, CVD_EINVAL, "the array of shape %s is empty",
                        cvd_shape_format(&array->shape).text);
    if (to->item_elements > 0 && has_declared_shape(array, to->port))
        return take_reshaped(out, to, array, err);
    cvd_npy arranged;
    if (cvd_npy_as_items(&arranged, array, to))
        return cvd_sample_take_items(out, to, &arranged, err);
    if (cvd_npy_is_uint8(array) && to->is_picture && cvd_npy_as_picture(&arranged, array)) {
        CVD_TRY(cvd_port_check_pixels(to->port, err));
        return copy_picture(image, &arranged, err);
    }
    return cvd_fail(err, CVD_EINVAL, "the array's shape is %s, expected %s%s",
                    cvd_shape_format(&array->shape).text,
                    cvd_shape_format(cvd_port_shape(to->port)).text,
                    to->is_picture ? ", or one uint8 picture of any size" : "");
}
