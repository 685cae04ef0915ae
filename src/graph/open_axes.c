/* Sizes: their names, their limits, and the one that suits a photograph. */
#include "graph/open_axes.h"

#include "base/arith.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

void cvd_open_axes_destroy(cvd_open_axes *open)
{
    if (!open)
        return;
    if (open->close)
        open->close(open->source);
    free(open->finish_context);
    free(open->largest);
    free(open->inputs);
    free(open);
}

cvd_shape *cvd_sizes_of(const cvd_model *model)
{
    cvd_shape *sizes = calloc((size_t)model->graph->input_count, sizeof *sizes);
    for (int i = 0; sizes && i < model->graph->input_count; i++)
        sizes[i] = model->graph->inputs[i].shape;
    return sizes;
}

bool cvd_model_has_sizes(const cvd_model *model, const cvd_shape *sizes)
{
    for (int i = 0; i < model->graph->input_count; i++)
        if (!cvd_shape_equal(&model->graph->inputs[i].shape, &sizes[i]))
            return false;
    return true;
}

static void name_input(const cvd_model *model, int input, const cvd_shape *shape, cvd_text *out)
{
    const bool has_first = model->open && cvd_axis_is_in(model->open->inputs[input].axes, 0) &&
                           shape->dims[0] != CVD_BATCH;
    cvd_text_printf(out, "%s=", model->graph->inputs[input].name);
    for (int first = !has_first, axis = first; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > first ? "x" : "", shape->dims[axis]);
}

void cvd_sizes_name(const cvd_model *model, const cvd_shape *sizes, cvd_text *out)
{
    for (int i = 0, named = 0; i < model->graph->input_count; i++) {
        if (model->open && !model->open->inputs[i].axes)
            continue;
        cvd_text_printf(out, "%s", named++ ? "," : "");
        name_input(model, i, &sizes[i], out);
    }
}

static void name_limit(const cvd_open_axes *open, int input, cvd_text *out)
{
    const cvd_open_input *own = &open->inputs[input];
    if (own->limit.rank > 0) {
        name_input(open->first, input, &own->limit, out);
        return;
    }
    name_input(open->first, input, &open->largest[input], out);
    if (own->axes & (own->axes - 1))
        cvd_text_printf(out, " or as many elements");
}

void cvd_open_axes_name_limit(const cvd_open_axes *open, cvd_text *out)
{
    for (int i = 0, named = 0; i < open->first->graph->input_count; i++) {
        if (!open->inputs[i].axes)
            continue;
        cvd_text_printf(out, "%s", named++ ? ", " : "");
        name_limit(open, i, out);
    }
}

/* Copies the sizes on some axes of one shape, in order, to as many axes of another. */
static void copy_sizes(cvd_shape *to, unsigned to_axes, const cvd_shape *from, unsigned from_axes)
{
    for (; to_axes && from_axes; to_axes &= to_axes - 1, from_axes &= from_axes - 1)
        to->dims[__builtin_ctz(to_axes)] = from->dims[__builtin_ctz(from_axes)];
}

cvd_port cvd_port_resized(const cvd_port *port, const cvd_shape *shape)
{
    cvd_port resized = *port;
    resized.shape = *shape;
    copy_sizes(&resized.declared.shape, port->declared.open_axes, shape,
               port->declared.open_file_axes);
    /* The channels stay where they are, even in a picture that is one or three pixels high. */
    cvd_frame frame;
    resized.preprocessing.channels_last |= cvd_port_frame(port, &frame) && frame.channels_last;
    return resized;
}

cvd_shape cvd_open_axes_read(const cvd_open_axes *open, int input, const cvd_shape *seen)
{
    const cvd_port *port = &open->first->graph->inputs[input];
    cvd_shape shape = port->shape, sent = *seen;
    if (seen->rank != cvd_port_shape(port)->rank)
        return shape;
    if (port->declared.reshaped) {
        sent = shape;
        copy_sizes(&sent, port->declared.open_file_axes, seen, port->declared.open_axes);
    }
    copy_sizes(&shape, open->inputs[input].axes, &sent, open->inputs[input].axes);
    return shape;
}

cvd_status cvd_open_axes_check(const cvd_open_axes *open, int input, const cvd_shape *shape,
                               cvd_error *err)
{
    const cvd_open_input *own = &open->inputs[input];
    bool within = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!cvd_axis_is_in(own->axes, axis) || (axis == 0 && shape->dims[0] == CVD_BATCH))
            continue;
        if (shape->dims[axis] < 1)
            return cvd_fail(err, CVD_EINVAL, "axis %d has size %" PRId64 ", expected at least 1",
                            axis, shape->dims[axis]);
        within &= own->limit.rank == 0 || own->limit.dims[axis] == CVD_BATCH ||
                  shape->dims[axis] <= own->limit.dims[axis];
    }
    if (!own->axes || (within && cvd_shape_elements(shape) <= own->most_elements))
        return CVD_OK;
    cvd_text limit = {0};
    name_limit(open, input, &limit);
    cvd_error_set(err, CVD_EINVAL, "its size is %s, expected at most %s (--max-input-shape)",
                  cvd_shape_format(shape).text, limit.data ? limit.data : "the limit");
    cvd_text_free(&limit);
    return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
}

/* Padding rounds up, so that it loses no pixel. */
static int64_t round_side(const cvd_open_axes *open, double side, int64_t most, bool upwards)
{
    const double steps = side / (double)open->multiple;
    const int64_t rounded = (int64_t)(upwards ? ceil(steps - 1e-9) : round(steps)) * open->multiple;
    return cvd_max(cvd_min(rounded, most - most % open->multiple), open->least);
}

cvd_shape cvd_open_axes_fit_picture(const cvd_open_axes *open, int input, int64_t width,
                                    int64_t height)
{
    const cvd_port *port = &open->first->graph->inputs[input];
    const cvd_open_input *own = &open->inputs[input];
    cvd_frame frame;
    cvd_port_frame(port, &frame);
    cvd_shape shape = port->shape;
    const int first = frame.channels_last ? 1 : 2;
    int64_t *sides = &shape.dims[first];
    const int64_t given[2] = {height, width};
    const int64_t most_pixels =
        own->most_elements / (cvd_shape_elements(&shape) / (sides[0] * sides[1]));
    if (port->preprocessing.resize == CVD_RESIZE_NONE) {
        for (int s = 0; s < 2; s++)
            sides[s] = cvd_axis_is_in(own->axes, first + s) ? given[s] : sides[s];
        return shape;
    }
    int64_t most[2];
    bool grows[2];
    double scale = fmin(1, sqrt((double)most_pixels / ((double)width * (double)height)));
    for (int s = 0; s < 2; s++) {
        grows[s] = cvd_axis_is_in(own->growing, first + s);
        most[s] = own->limit.rank ? own->limit.dims[first + s] : most_pixels;
        scale = fmin(scale, (double)most[s] / (double)given[s]);
    }
    /* A line of text takes the model's height, and keeps its proportions. */
    if (grows[0] != grows[1])
        scale = (double)sides[grows[0]] / (double)given[grows[0]];
    for (int s = 0; s < 2; s++)
        if (grows[s])
            sides[s] = round_side(open, scale * (double)given[s], most[s],
                                  port->preprocessing.resize == CVD_RESIZE_PAD);
    const int longer = grows[0] == grows[1] ? sides[1] >= sides[0] : grows[1];
    if (grows[longer] && sides[0] * sides[1] > most_pixels)
        sides[longer] =
            round_side(open, (double)sides[longer], most_pixels / sides[!longer], false);
    return shape;
}
