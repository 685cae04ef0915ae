#include "formats/samples/sample.h"

#include "base/arith.h"
#include "formats/samples/npy.h"
#include "formats/sniff.h"
#include "graph/model.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The input that a file is read for. */
typedef struct {
    const cvd_port *port;
    const cvd_shape *shape;
    int64_t most_items, item_elements;
    bool is_picture;
    cvd_frame frame; /* if it is a picture */
} target;

typedef struct {
    size_t offset, length;
    const char *magic, *name;
} signature;

/* clang-format off */
#define AT(offset, magic) offset, sizeof(magic) - 1, magic
/* clang-format on */

static const signature readable[] = {
    {AT(0, "\xff\xd8\xff"), "jpeg"}, {AT(0, "\x89PNG"), "png"}, {AT(0, "\x93NUMPY"), "npy"}};

static const signature unreadable[] = {
    {AT(0, "GIF8"), "a GIF image"},
    {AT(8, "WEBP"), "a WebP image"},
    {AT(4, "ftypavi"), "an AVIF image"},
    {AT(4, "ftyphe"), "a HEIC image"},
    {AT(4, "ftypmif1"), "a HEIC image"},
    {AT(4, "ftypmsf1"), "a HEIC image"},
    {AT(4, "ftyp"), "a video"},
    {AT(0, "II*\0"), "a TIFF or camera raw image"},
    {AT(0, "MM\0*"), "a TIFF or camera raw image"},
    {AT(0, "BM"), "a BMP image"},
    {AT(4, "jP  "), "a JPEG 2000 image"},
    {AT(4, "JXL "), "a JPEG XL image"},
    {AT(0, "\xff\x0a"), "a JPEG XL image"},
    {AT(0, "8BPS"), "a Photoshop document"},
    {AT(128, "DICM"), "a DICOM image"},
    {AT(0, "P5\n"), "a Netpbm image"},
    {AT(0, "P6\n"), "a Netpbm image"},
    {AT(0, "%PDF"), "a PDF document"},
    {AT(0, "<svg"), "an SVG drawing"},
    {AT(0, "<?xml"), "XML, such as an SVG drawing"},
    {AT(0, "PK\x03\x04"), "a zip archive, such as an .npz file"},
    {AT(0, "/9j/"), "a JPEG image in base64, which must be decoded first"},
    {AT(0, "iVBORw0K"), "a PNG image in base64, which must be decoded first"},
    {AT(0, "data:"), "a data URL, which must be decoded first"},
    {AT(0, "http"), "a URL, which convd does not fetch"},
    {AT(0, "{"), "JSON"},
};

static const char *match(const signature *table, size_t count, const char *bytes, size_t length)
{
    for (const signature *s = table; s < table + count; s++)
        if (length >= s->offset + s->length && memcmp(bytes + s->offset, s->magic, s->length) == 0)
            return s->name;
    return NULL;
}

const char *cvd_sample_format(const void *bytes, size_t length)
{
    return match(readable, CVD_COUNT(readable), bytes, length);
}

static cvd_status refuse_format(const void *bytes, size_t length, cvd_error *err)
{
    const char *what = match(unreadable, CVD_COUNT(unreadable), bytes, length);
    if (!what)
        what = cvd_sniff(bytes, length);
    return cvd_fail(err, CVD_EINVAL, "this is %s; expected a JPEG, PNG or .npy file",
                    what ? what : "in no format that convd knows");
}

static cvd_status reserve_items(cvd_sample *out, const target *to, int64_t items, cvd_error *err)
{
    if (items > to->most_items)
        return cvd_fail(err, CVD_EINVAL,
                        "it adds %" PRId64 " to a batch that has room for %" PRId64 " more", items,
                        to->most_items);
    out->items = items;
    out->values = calloc((size_t)(items * to->item_elements), sizeof(float));
    return out->values ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
}

/* pixels is [height][width][channels]. */
static void normalise_picture(float *out, const uint8_t *pixels, bool reversed, const target *to)
{
    const cvd_preprocessing *rule = &to->port->preprocessing;
    const int64_t channels = to->frame.channels, area = to->item_elements / channels;
    for (int64_t c = 0; c < channels; c++) {
        const int64_t source = reversed ? channels - 1 - c : c;
        const double gain = rule->scale / rule->std[c], bias = -rule->mean[c] / rule->std[c];
        for (int64_t i = 0; i < area; i++)
            out[to->frame.channels_last ? i * channels + c : c * area + i] =
                (float)(pixels[i * channels + source] * gain + bias);
    }
}

static cvd_status take_image(cvd_sample *out, const target *to, const cvd_image *image,
                             cvd_error *err)
{
    const cvd_preprocessing *rule = &to->port->preprocessing;
    const cvd_upright upright = cvd_image_upright(image);
    out->normalised = out->fitted = true;
    out->width = upright.width;
    out->height = upright.height;
    out->orientation = image->orientation;
    CVD_TRY(cvd_fitting_choose(&out->fitting, out->width, out->height, &to->frame, rule, err));
    CVD_TRY(reserve_items(out, to, 1, err));
    uint8_t *pixels = malloc((size_t)to->item_elements);
    if (!pixels)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    const cvd_status status =
        cvd_image_resize(pixels, &upright, &to->frame, &out->fitting, rule, err);
    if (status == CVD_OK)
        normalise_picture(out->values, pixels, rule->order == CVD_ORDER_BGR, to);
    free(pixels);
    return status;
}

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

/* Of an array of rank 4. */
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
    wanted.dims[0] = array->shape.dims[0];
    return cvd_shape_equal(&array->shape, &wanted);
}

/* Whether the array is items of the input, in its layout or, for a picture, in the other one.
 * If so, *out walks it in the input's. */
static bool arrange(cvd_npy *out, const cvd_npy *array, const target *to)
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

static cvd_status take_numbers(cvd_sample *out, const target *to, const cvd_npy *array,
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

/* Bytes that fit the input already. */
static cvd_status take_pixels(cvd_sample *out, const target *to, const cvd_npy *array,
                              cvd_error *err)
{
    const cvd_npy packed = to->frame.channels_last ? *array : with_axes(array, to_channels_last);
    uint8_t *pixels = calloc((size_t)to->item_elements, 1);
    if (!pixels)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    for (int64_t item = 0; item < out->items; item++) {
        for (int64_t i = 0; i < to->item_elements; i++)
            pixels[i] = packed.data[offset_of(&packed, item * to->item_elements + i)];
        normalise_picture(out->values + item * to->item_elements, pixels,
                          cvd_port_reverses_bytes(to->port), to);
    }
    free(pixels);
    out->normalised = true;
    return CVD_OK;
}

/* Bytes for an input that is no picture get what a UINT8 tensor would. */
static void scale_bytes(cvd_sample *out, const target *to, const cvd_shape *tensor)
{
    const int64_t channels = tensor->dims[1];
    const int64_t area = tensor->rank == 4 ? tensor->dims[2] * tensor->dims[3] : 1;
    for (int64_t i = 0; i < out->items * to->item_elements; i++) {
        const int64_t c = i / area % channels;
        out->values[i] = out->values[i] * to->port->pixel_gain[c] + to->port->pixel_bias[c];
    }
    out->normalised = true;
}

/* Whether it is one picture with 1, 3 or 4 channels. If so, *out is [1, H, W, C]. */
static bool arrange_picture(cvd_npy *out, const cvd_npy *array)
{
    *out = with_grey_axis(*array);
    if (out->shape.rank != 4 || out->shape.dims[0] != 1)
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

static bool holds_bytes(const cvd_npy *array)
{
    return array->kind == 'u' && array->element_bytes == 1;
}

/* Of an array that is arranged. */
static cvd_status take_items(cvd_sample *out, const target *to, const cvd_shape *tensor,
                             const cvd_npy *array, cvd_error *err)
{
    if (holds_bytes(array))
        CVD_TRY(cvd_port_check_pixels(to->port, err));
    CVD_TRY(reserve_items(out, to, cvd_max(array->shape.dims[0], 1), err));
    if (holds_bytes(array) && to->is_picture)
        return take_pixels(out, to, array, err);
    CVD_TRY(take_numbers(out, to, array, err));
    if (holds_bytes(array))
        scale_bytes(out, to, tensor);
    return CVD_OK;
}

/* Whether the array has the shape that a configuration tells callers in place of the input's. */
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
static cvd_status take_reshaped(cvd_sample *out, const target *to, const cvd_shape *tensor,
                                const cvd_npy *array, cvd_error *err)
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
    const cvd_status status = take_items(out, to, tensor, &packed, err);
    free(data);
    return status;
}

/* Fills the sample, or else the image if the array is a picture that must still be fitted. */
static cvd_status read_array(cvd_sample *out, cvd_image *image, const target *to,
                             const cvd_shape *tensor, const cvd_npy *array, cvd_error *err)
{
    if (has_declared_shape(array, to->port))
        return take_reshaped(out, to, tensor, array, err);
    cvd_npy arranged;
    if (arrange(&arranged, array, to))
        return take_items(out, to, tensor, &arranged, err);
    if (holds_bytes(array) && to->is_picture && arrange_picture(&arranged, array)) {
        CVD_TRY(cvd_port_check_pixels(to->port, err));
        return copy_picture(image, &arranged, err);
    }
    return cvd_fail(err, CVD_EINVAL, "the array's shape is %s, expected %s%s",
                    cvd_shape_format(&array->shape).text,
                    cvd_shape_format(cvd_port_shape(to->port)).text,
                    to->is_picture ? ", or one uint8 picture of any size" : "");
}

static cvd_status read_file(cvd_sample *out, cvd_image *image, const target *to,
                            const cvd_shape *tensor, const uint8_t *bytes, size_t length,
                            cvd_error *err)
{
    out->format = cvd_sample_format(bytes, length);
    if (!out->format)
        return refuse_format(bytes, length, err);
    if (strcmp(out->format, "npy") == 0) {
        cvd_npy array;
        CVD_TRY(cvd_npy_parse(&array, bytes, length, err));
        return read_array(out, image, to, tensor, &array, err);
    }
    if (!to->is_picture)
        return cvd_fail(err, CVD_EINVAL,
                        "this is an image, but the input's shape %s is no grey or colour picture",
                        cvd_shape_format(to->shape).text);
    CVD_TRY(cvd_port_check_pixels(to->port, err));
    return (strcmp(out->format, "jpeg") == 0 ? cvd_jpeg_read : cvd_png_read)(image, bytes, length,
                                                                             true, err);
}

static target target_of(const cvd_port *port, int64_t most_items)
{
    target to = {.port = port, .shape = &port->shape, .most_items = most_items};
    to.item_elements = cvd_shape_elements(to.shape) / cvd_max(to.shape->dims[0], 1);
    to.is_picture = cvd_frame_of(to.shape, &port->preprocessing, &to.frame);
    return to;
}

cvd_status cvd_sample_read(cvd_sample *out, const cvd_graph *graph, int input, int64_t most_items,
                           const void *bytes, size_t length, cvd_error *err)
{
    const cvd_port *port = &graph->inputs[input];
    const cvd_shape *tensor = &graph->tensors[port->tensor].shape;
    const target to = target_of(port, most_items);
    cvd_image image = {0};
    cvd_status status = read_file(out, &image, &to, tensor, bytes, length, err);
    if (status == CVD_OK && image.pixels)
        status = take_image(out, &to, &image, err);
    cvd_image_free(&image);
    return status;
}

/* Whether the file is an array of several of the input's items. If so, *out walks it. */
static bool find_items(cvd_npy *out, const target *to, const void *bytes, size_t length)
{
    cvd_error unused;
    cvd_npy array;
    const char *format = cvd_sample_format(bytes, length);
    return format && strcmp(format, "npy") == 0 &&
           cvd_npy_parse(&array, bytes, length, &unused) == CVD_OK && arrange(out, &array, to) &&
           out->shape.dims[0] > 1;
}

int64_t cvd_sample_count_items(const cvd_port *port, const void *bytes, size_t length)
{
    const target to = target_of(port, 0);
    cvd_npy items;
    return find_items(&items, &to, bytes, length) ? items.shape.dims[0] : 1;
}

cvd_status cvd_sample_read_item(cvd_sample *out, const cvd_graph *graph, int input, int64_t item,
                                const void *bytes, size_t length, cvd_error *err)
{
    const cvd_port *port = &graph->inputs[input];
    const target to = target_of(port, 1);
    cvd_npy items;
    if (!find_items(&items, &to, bytes, length))
        return cvd_sample_read(out, graph, input, 1, bytes, length, err);
    if (item >= items.shape.dims[0])
        return cvd_fail(err, CVD_EINVAL, "it has no item %" PRId64, item);
    items.data += item * items.strides[0] * items.element_bytes;
    items.shape.dims[0] = 1;
    out->format = "npy";
    return take_items(out, &to, &graph->tensors[port->tensor].shape, &items, err);
}

void cvd_sample_free(cvd_sample *sample)
{
    free(sample->values);
    sample->values = NULL;
}

/* How much a picture must change, in logarithms. Its proportions count four times its size. */
static double stretching(int64_t width, int64_t height, const cvd_frame *frame)
{
    const double across = log((double)width / frame->width),
                 down = log((double)height / frame->height);
    return 4 * fabs(across - down) + fabs(across + down) / 2;
}

/* 0 for a file of the input's own size, and infinite for one that it cannot take. */
static double misfit(const cvd_port *port, const void *bytes, size_t length)
{
    enum { FIRST_SIDEWAYS_ORIENTATION = 5 };
    const target to = target_of(port, 0);
    const char *format = cvd_sample_format(bytes, length);
    cvd_error unused;
    cvd_npy array, arranged;
    if (format && strcmp(format, "npy") == 0) {
        if (cvd_npy_parse(&array, bytes, length, &unused))
            return INFINITY;
        if (arrange(&arranged, &array, &to))
            return 0;
        return holds_bytes(&array) && to.is_picture && arrange_picture(&arranged, &array)
                   ? stretching(arranged.shape.dims[2], arranged.shape.dims[1], &to.frame)
                   : INFINITY;
    }
    cvd_image image = {0};
    if (!format || !to.is_picture ||
        (strcmp(format, "jpeg") == 0 ? cvd_jpeg_read : cvd_png_read)(&image, bytes, length, false,
                                                                     &unused))
        return INFINITY;
    return image.orientation < FIRST_SIDEWAYS_ORIENTATION
               ? stretching(image.width, image.height, &to.frame)
               : stretching(image.height, image.width, &to.frame);
}

const cvd_model *cvd_sample_choose_shape(const cvd_model *first, const cvd_model *present,
                                         const bool *settled, int input, const void *bytes,
                                         size_t length)
{
    if (!first->next_shape || settled[input])
        return present;
    const cvd_model *best = present;
    double least = misfit(&present->graph->inputs[input], bytes, length);
    for (const cvd_model *model = first; model; model = model->next_shape) {
        const cvd_port *inputs = model->graph->inputs;
        bool open = model != present;
        for (int i = 0; i < model->graph->input_count; i++)
            open &=
                !settled[i] || cvd_shape_equal(&inputs[i].shape, &present->graph->inputs[i].shape);
        const double found = open ? misfit(&inputs[input], bytes, length) : INFINITY;
        if (found < least) {
            least = found;
            best = model;
        }
    }
    return best;
}
