#include "formats/samples/reader.h"

#include "base/arith.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

cvd_status cvd_sample_reserve(cvd_sample *out, const cvd_sample_target *to, int64_t items,
                              cvd_error *err)
{
    if (items > to->most_items)
        return cvd_fail(err, CVD_EINVAL,
                        "it adds %" PRId64 " to a batch that has room for %" PRId64 " more", items,
                        to->most_items);
    out->items = items;
    const size_t count = (size_t)cvd_max(items * to->item_elements, 1);
    const bool wide = cvd_sample_type(to->port) == CVD_TYPE_INT64;
    out->values = calloc(count, sizeof *out->values);
    out->integers = wide ? calloc(count, sizeof *out->integers) : NULL;
    if (!out->values || (wide && !out->integers))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    return CVD_OK;
}

void cvd_sample_normalise(float *out, const uint8_t *pixels, bool reversed,
                          const cvd_sample_target *to)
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

static cvd_status take_image(cvd_sample *out, const cvd_sample_target *to, const cvd_image *image,
                             cvd_error *err)
{
    const cvd_preprocessing *rule = &to->port->preprocessing;
    const cvd_upright upright = cvd_image_upright(image);
    out->normalised = out->fitted = true;
    out->width = upright.width;
    out->height = upright.height;
    out->orientation = image->orientation;
    CVD_TRY(cvd_fitting_choose(&out->fitting, out->width, out->height, &to->frame, rule, err));
    CVD_TRY(cvd_sample_reserve(out, to, 1, err));
    uint8_t *pixels = malloc((size_t)to->item_elements);
    if (!pixels)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the input");
    const cvd_status status =
        cvd_image_resize(pixels, &upright, &to->frame, &out->fitting, rule, err);
    if (status == CVD_OK)
        cvd_sample_normalise(out->values, pixels, rule->order == CVD_ORDER_BGR, to);
    free(pixels);
    return status;
}

static cvd_status read_file(cvd_sample *out, cvd_image *image, const cvd_sample_target *to,
                            const uint8_t *bytes, size_t length, cvd_error *err)
{
    out->format = cvd_sample_format(bytes, length);
    if (!out->format)
        return cvd_sample_refuse(bytes, length, err);
    if (strcmp(out->format, "npy") == 0) {
        cvd_npy array;
        CVD_TRY(cvd_npy_parse(&array, bytes, length, err));
        return cvd_sample_take_array(out, image, to, &array, err);
    }
    if (!cvd_type_holds_pixels(to->port->type))
        return cvd_fail(err, CVD_EINVAL,
                        "this is an image, but the input is %s, which needs a .npy file",
                        cvd_type_of(to->port->type)->name);
    if (!to->is_picture)
        return cvd_fail(err, CVD_EINVAL,
                        "this is an image, but the input's shape %s is no grey or colour picture",
                        cvd_shape_format(to->shape).text);
    CVD_TRY(cvd_port_check_pixels(to->port, err));
    return cvd_sample_decode(image, bytes, length, true, err);
}

cvd_sample_target cvd_sample_target_of(const cvd_graph *graph, int input, int64_t most_items)
{
    const cvd_port *port = &graph->inputs[input];
    cvd_sample_target to = {.port = port, .shape = &port->shape, .most_items = most_items};
    to.tensor = &graph->tensors[port->tensor].shape;
    to.item_elements = cvd_shape_elements(to.shape) / cvd_max(to.shape->dims[0], 1);
    to.is_picture = cvd_port_frame(port, &to.frame);
    return to;
}

cvd_status cvd_sample_read(cvd_sample *out, const cvd_graph *graph, int input, int64_t most_items,
                           const void *bytes, size_t length, cvd_error *err)
{
    const cvd_sample_target to = cvd_sample_target_of(graph, input, most_items);
    cvd_image image = {0};
    cvd_status status = read_file(out, &image, &to, bytes, length, err);
    if (status == CVD_OK && image.pixels)
        status = take_image(out, &to, &image, err);
    cvd_image_free(&image);
    return status;
}

/* Whether the file is an array of several of the input's items. If so, *out is a view of it. */
static bool find_items(cvd_npy *out, const cvd_sample_target *to, const void *bytes, size_t length)
{
    cvd_error unused;
    cvd_npy array;
    return cvd_sample_is(bytes, length, "npy") &&
           cvd_npy_parse(&array, bytes, length, &unused) == CVD_OK &&
           cvd_npy_as_items(out, &array, to) && out->shape.dims[0] > 1;
}

int64_t cvd_sample_count_items(const cvd_graph *graph, int input, const void *bytes, size_t length)
{
    const cvd_sample_target to = cvd_sample_target_of(graph, input, 0);
    cvd_npy items;
    return find_items(&items, &to, bytes, length) ? items.shape.dims[0] : 1;
}

cvd_status cvd_sample_read_item(cvd_sample *out, const cvd_graph *graph, int input, int64_t item,
                                const void *bytes, size_t length, cvd_error *err)
{
    const cvd_sample_target to = cvd_sample_target_of(graph, input, 1);
    cvd_npy items;
    if (!find_items(&items, &to, bytes, length))
        return cvd_sample_read(out, graph, input, 1, bytes, length, err);
    if (item >= items.shape.dims[0])
        return cvd_fail(err, CVD_EINVAL, "it has no item %" PRId64, item);
    items.data += item * items.strides[0] * items.element_bytes;
    items.shape.dims[0] = 1;
    out->format = "npy";
    return cvd_sample_take_items(out, &to, &items, err);
}

void cvd_sample_free(cvd_sample *sample)
{
    free(sample->values);
    free(sample->integers);
    sample->values = NULL;
    sample->integers = NULL;
}
