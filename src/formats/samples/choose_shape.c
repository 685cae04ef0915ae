/* Picks the input shape, among those that a model serves, that suits a file best. */
#include "formats/samples/reader.h"

#include <math.h>

/* How much resizing distorts a picture, on a log scale. A change of aspect ratio weighs four
 * times as much as one of size. */
static double distortion(int64_t width, int64_t height, const cvd_frame *frame)
{
    const double across = log((double)width / frame->width),
                 down = log((double)height / frame->height);
    return 4 * fabs(across - down) + fabs(across + down) / 2;
}

/* 0 for a file of the input's own size, and infinite for one that it cannot take. */
static double mismatch(const cvd_graph *graph, int input, const void *bytes, size_t length)
{
    enum { FIRST_SIDEWAYS_ORIENTATION = 5 };
    const cvd_sample_target to = cvd_sample_target_of(graph, input, 0);
    cvd_error unused;
    cvd_npy array, arranged;
    if (cvd_sample_is(bytes, length, "npy")) {
        if (cvd_npy_parse(&array, bytes, length, &unused))
            return INFINITY;
        if (cvd_npy_as_items(&arranged, &array, &to))
            return 0;
        return cvd_npy_is_uint8(&array) && to.is_picture && cvd_npy_as_picture(&arranged, &array)
                   ? distortion(arranged.shape.dims[2], arranged.shape.dims[1], &to.frame)
                   : INFINITY;
    }
    cvd_image image = {0};
    if (!to.is_picture || cvd_sample_decode(&image, bytes, length, false, &unused))
        return INFINITY;
    return image.orientation < FIRST_SIDEWAYS_ORIENTATION
               ? distortion(image.width, image.height, &to.frame)
               : distortion(image.height, image.width, &to.frame);
}

const cvd_model *cvd_sample_choose_shape(const cvd_model *first, const cvd_model *present,
                                         const bool *settled, int input, const void *bytes,
                                         size_t length)
{
    if (!first->next_shape || settled[input])
        return present;
    const cvd_model *best = present;
    double least = mismatch(present->graph, input, bytes, length);
    for (const cvd_model *model = first; model; model = model->next_shape) {
        const cvd_port *inputs = model->graph->inputs;
        bool open = model != present;
        for (int i = 0; i < model->graph->input_count; i++)
            open &=
                !settled[i] || cvd_shape_equal(&inputs[i].shape, &present->graph->inputs[i].shape);
        const double found = open ? mismatch(model->graph, input, bytes, length) : INFINITY;
        if (found < least) {
            least = found;
            best = model;
        }
    }
    return best;
}
