#include "graph/ops/nest.h"

#include <math.h>

/* A size or a place within one row of a tensor. */
typedef struct {
    int64_t pixels, channels;
} extent;

static extent extent_of(const cvd_shape *shape)
{
    return (extent){cvd_shape_elements(shape) / shape->dims[1], shape->dims[1]};
}

static bool stays_inside(const cvd_loop_nest *nest, int operand, extent tensor)
{
    const cvd_access *access = &nest->operands[operand];
    extent least = {access->start.pixels, access->start.channels}, most = least;
    for (int axis = 0;; axis++) { /* Checking after each axis keeps the sums from overflowing. */
        if (least.pixels < 0 || least.channels < 0 || most.pixels >= tensor.pixels ||
            most.channels >= tensor.channels)
            return false;
        if (axis == nest->rank)
            return true;
        const bool looked_up = operand == 0 && nest->extent && cvd_axis_in(nest->marked, axis);
        const int64_t last = (looked_up ? nest->extent : nest->sizes[axis]) - 1;
        const cvd_stride step = access->steps[axis];
        *(step.pixels < 0 ? &least.pixels : &most.pixels) += last * step.pixels;
        *(step.channels < 0 ? &least.channels : &most.channels) += last * step.channels;
    }
}

/* Each axis that moves must step over exactly what the faster ones of its kind have covered. */
static bool writes_each_once(const cvd_loop_nest *nest, bool reduces, extent output)
{
    unsigned moving = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride step = nest->output.steps[axis];
        if (nest->sizes[axis] > 1 && !(reduces && cvd_axis_in(nest->marked, axis)))
            moving |= 1U << axis;
        else if (step.pixels || step.channels)
            return false;
    }
    extent covered = {1, 1};
    for (int round = 0; round < nest->rank; round++) {
        for (int axis = 0; axis < nest->rank; axis++) {
            const cvd_stride step = nest->output.steps[axis];
            const bool by_pixels = step.pixels == covered.pixels && step.channels == 0;
            if (!cvd_axis_in(moving, axis) ||
                !(by_pixels || (step.channels == covered.channels && step.pixels == 0)))
                continue;
            *(by_pixels ? &covered.pixels : &covered.channels) *= nest->sizes[axis];
            moving &= ~(1U << axis);
        }
    }
    return moving == 0 && covered.pixels == output.pixels && covered.channels == output.channels &&
           nest->output.start.pixels == 0 && nest->output.start.channels == 0 &&
           !nest->output.in_weights;
}

cvd_status cvd_nest_check(const cvd_operation *operation, bool suits, bool reduces,
                          const cvd_shape *inputs, int input_count, const cvd_shape *output,
                          cvd_error *err)
{
    const cvd_loop_nest *nest = cvd_operation_nest(operation);
    cvd_shape terms = {0};
    for (int axis = 0; axis < nest->rank; axis++)
        if (cvd_axis_in(nest->marked, axis))
            terms.dims[terms.rank++] = nest->sizes[axis];
    for (int i = 0; i < nest->operand_count; i++)
        input_count -= !nest->operands[i].in_weights;
    if (!suits || input_count != 0 || nest->marked >> nest->rank ||
        cvd_shape_elements(&terms) > CVD_MAX_ELEMENTS || (nest->extent && terms.rank != 1))
        return cvd_fail(err, CVD_EINVAL, "its inputs, operands and settings do not suit a %s",
                        cvd_op_name(operation->op));
    for (int i = 0; i < nest->operand_count; i++)
        if (!stays_inside(nest, i,
                          nest->operands[i].in_weights
                              ? (extent){1, nest->weight_count}
                              : extent_of(&inputs[cvd_nest_input(nest, i)])))
            return cvd_fail(err, CVD_EINVAL, "operand %d is read outside its tensor", i);
    if (!writes_each_once(nest, reduces, extent_of(output)))
        return cvd_fail(err, CVD_EINVAL, "it does not write each element of %s once",
                        cvd_shape_format(output).text);
    return CVD_OK;
}

double cvd_nest_terms(const cvd_operands *x)
{
    const cvd_loop_nest *nest = cvd_operation_nest(x->operation);
    return (double)cvd_nest_count(nest, nest->marked);
}

int64_t cvd_pixel_of(const int64_t *dims, cvd_point at)
{
    return (at.n * dims[CVD_H] + at.h) * dims[CVD_W] + at.w;
}

static cvd_point point_of(const int64_t *dims, int64_t pixel, int64_t channel)
{
    const int64_t line = pixel / dims[CVD_W];
    return (cvd_point){line / dims[CVD_H], channel, line % dims[CVD_H], pixel % dims[CVD_W]};
}

double cvd_read_pixel(const cvd_operands *x, int input, int64_t pixel, int64_t channel)
{
    return x->read(x, input, point_of(x->input_dims[input], pixel, channel));
}

cvd_iteration cvd_iteration_at(const cvd_operands *x, cvd_point at)
{
    const cvd_loop_nest *nest = cvd_operation_nest(x->operation);
    cvd_iteration it = {.x = x, .nest = nest, .image = nest->per_image ? at.n : 0};
    at.n -= it.image;
    const int64_t pixel = cvd_pixel_of(x->output_dims, at);
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride step = nest->output.steps[axis];
        if (step.pixels || step.channels)
            it.indices[axis] =
                (step.pixels ? pixel / step.pixels : at.c / step.channels) % nest->sizes[axis];
    }
    return it;
}

static cvd_point operand_point(const cvd_iteration *it, int operand)
{
    const cvd_access *access = &it->nest->operands[operand];
    int64_t pixel = access->start.pixels, channel = access->start.channels;
    for (int axis = 0; axis < it->nest->rank; axis++) {
        pixel += it->indices[axis] * access->steps[axis].pixels;
        channel += it->indices[axis] * access->steps[axis].channels;
    }
    if (access->in_weights)
        return (cvd_point){.c = channel};
    const int64_t *dims = it->x->input_dims[cvd_nest_input(it->nest, operand)];
    return point_of(dims, it->image * dims[CVD_H] * dims[CVD_W] + pixel, channel);
}

double cvd_iteration_operand(const cvd_iteration *it, int operand, double absent)
{
    if (operand >= it->nest->operand_count)
        return absent;
    const cvd_point at = operand_point(it, operand);
    return it->nest->operands[operand].in_weights
               ? it->x->weights[at.c]
               : it->x->read(it->x, cvd_nest_input(it->nest, operand), at);
}

const float *cvd_iteration_channels(const cvd_iteration *it, int operand)
{
    const cvd_point at = operand_point(it, operand);
    return it->nest->operands[operand].in_weights
               ? it->x->weights + at.c
               : it->x->channels(it->x, cvd_nest_input(it->nest, operand), at);
}

double cvd_iteration_fold(cvd_iteration it, cvd_fold fold, double centre)
{
    const int64_t count = cvd_nest_count(it.nest, it.nest->marked);
    double sum = 0, squares = 0, product = 1, most = -INFINITY, least = INFINITY, best = 0;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t axis = it.nest->rank - 1, rest = i; axis >= 0; axis--) {
            if (cvd_axis_in(it.nest->marked, (int)axis)) {
                it.indices[axis] = rest % it.nest->sizes[axis];
                rest /= it.nest->sizes[axis];
            }
        }
        const double x =
            cvd_iteration_operand(&it, 0, 0) * cvd_iteration_operand(&it, 1, 1) - centre;
        sum += x;
        squares += x * x;
        product *= x;
        least = x < least || isnan(x) ? x : least;
        if (x > most || (isnan(x) && !isnan(most))) {
            most = x;
            best = (double)i;
        }
    }
    const double results[CVD_FOLD_COUNT] = {
        [CVD_FOLD_SUM] = sum,          [CVD_FOLD_MEAN] = sum / (double)count,
        [CVD_FOLD_L2] = sqrt(squares), [CVD_FOLD_PRODUCT] = product,
        [CVD_FOLD_MAX] = most,         [CVD_FOLD_MIN] = least,
        [CVD_FOLD_ARGMAX] = best};
    return results[fold];
}
