/* The reference for the general operations. It reads the nest itself, and shares nothing with the
 * sweeps that kernels run. */
#include "backend/reference.h"

#include <math.h>

/* One iteration of a node's nest. */
typedef struct {
    const cvd_reference *reference;
    const cvd_node *node;
    int64_t image; /* 0 unless the nest is per image */
    int64_t indices[CVD_MAX_RANK];
} iteration;

static int64_t pixel_of(const cvd_view *view, cvd_point at)
{
    return (at.n * view->dims[CVD_H] + at.h) * view->dims[CVD_W] + at.w;
}

static double input_at(const cvd_reference *reference, const cvd_node *node, int input,
                       int64_t pixel, int64_t channel)
{
    const int64_t *dims = cvd_node_input(reference->step, node, input)->dims;
    const int64_t line = pixel / dims[CVD_W];
    const cvd_point at = {line / dims[CVD_H], channel, line % dims[CVD_H], pixel % dims[CVD_W]};
    return cvd_reference_at(reference, node->inputs[input], at);
}

/* The iteration that writes the point; axes that the output does not have are at 0. */
static iteration writer_of(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const cvd_loop_nest *nest = &node->operation.nest;
    iteration it = {.reference = reference, .node = node, .image = nest->per_image ? at.n : 0};
    at.n -= it.image;
    const int64_t pixel = pixel_of(cvd_node_output(reference->step, node), at);
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride step = nest->output.steps[axis];
        if (step.pixels || step.channels)
            it.indices[axis] =
                (step.pixels ? pixel / step.pixels : at.c / step.channels) % nest->sizes[axis];
    }
    return it;
}

/* `absent` stands in for an operand that the node does not have. */
static double operand_at(const iteration *it, int operand, double absent)
{
    const cvd_loop_nest *nest = &it->node->operation.nest;
    if (operand >= nest->operand_count)
        return absent;
    const cvd_access *access = &nest->operands[operand];
    int64_t pixel = access->start.pixels, channel = access->start.channels;
    for (int axis = 0; axis < nest->rank; axis++) {
        pixel += it->indices[axis] * access->steps[axis].pixels;
        channel += it->indices[axis] * access->steps[axis].channels;
    }
    if (access->in_weights)
        return it->node->weights[channel];
    const int input = cvd_nest_input(nest, operand);
    const int64_t *dims = cvd_node_input(it->reference->step, it->node, input)->dims;
    return input_at(it->reference, it->node, input, it->image * dims[CVD_H] * dims[CVD_W] + pixel,
                    channel);
}

/* The product of the operands with the marked axes at their index-th combination. */
static double term_at(iteration it, int64_t index)
{
    const cvd_loop_nest *nest = &it.node->operation.nest;
    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (!cvd_axis_in(nest->marked, axis))
            continue;
        it.indices[axis] = index % nest->sizes[axis];
        index /= nest->sizes[axis];
    }
    return operand_at(&it, 0, 0) * operand_at(&it, 1, 1);
}

/* Folds the terms, each less `centre`. */
static double fold_at(const iteration *it, cvd_fold fold, double centre)
{
    const cvd_loop_nest *nest = &it->node->operation.nest;
    const int64_t count = cvd_nest_count(nest, nest->marked);
    double sum = 0, squares = 0, product = 1, most = -INFINITY, least = INFINITY, best = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = term_at(*it, i) - centre;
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

static double normalise_at(const iteration *it)
{
    const cvd_operation *operation = &it->node->operation;
    const double count = (double)cvd_nest_count(&operation->nest, operation->nest.marked);
    const double mean = fold_at(it, CVD_FOLD_MEAN, 0), length = fold_at(it, CVD_FOLD_L2, mean);
    return (operand_at(it, 0, 0) - mean) /
           sqrt(length * length / count + operation->function.alpha);
}

static double resample_at(iteration it)
{
    const cvd_operation *operation = &it.node->operation;
    const int axis = __builtin_ctz(operation->nest.marked);
    const float *tap = it.node->weights + 2 * it.indices[axis] * operation->taps;
    const double fill = it.node->weights[operation->weight_count - 1];
    double sum = 0, most = -INFINITY;
    for (int t = 0; t < operation->taps; t++, tap += 2) {
        if (tap[1] == 0)
            continue;
        it.indices[axis] = (int64_t)tap[0];
        const double x = tap[1] * (tap[0] < 0 ? fill : operand_at(&it, 0, 0));
        sum += x;
        most = x > most || isnan(x) ? x : most;
    }
    return operation->fold == CVD_FOLD_MAX ? most : sum;
}

static double concat_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const cvd_view *output = cvd_node_output(reference->step, node);
    const int64_t run = node->operation.run, pixel = pixel_of(output, at);
    int64_t place = run ? pixel % run : at.c;
    for (int i = 0;; i++) {
        const cvd_view *input = cvd_node_input(reference->step, node, i);
        const int64_t share =
            run ? cvd_view_pixels(input) / (cvd_view_pixels(output) / run) : input->dims[CVD_C];
        if (place < share)
            return run ? input_at(reference, node, i, pixel / run * share + place, at.c)
                       : input_at(reference, node, i, pixel, place);
        place -= share;
    }
}

double cvd_reference_general_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const iteration it = writer_of(reference, node, at);
    switch (node->operation.op) {
    case CVD_OP_MAP:
        return cvd_function_value(node->operation.function, operand_at(&it, 0, 0),
                                  operand_at(&it, 1, 0));
    case CVD_OP_REDUCE:
        return fold_at(&it, node->operation.fold, 0);
    case CVD_OP_NORMALISE:
        return normalise_at(&it);
    case CVD_OP_RESAMPLE:
        return resample_at(it);
    default:
        return concat_at(reference, node, at);
    }
}
