#include "ops/resize/tiling.h"

#include "backend/loops.h"
#include "base/arith.h"
#include "runtime/table.h"

#include <string.h>

static cvd_access image_access(const cvd_view *view)
{
    return (cvd_access){.steps = {[CVD_C] = {0, view->dims[CVD_C] > 1},
                                  [CVD_H] = {(int)view->dims[CVD_W], 0},
                                  [CVD_W] = {1, 0}}};
}

static bool loops_equal(const cvd_loops *a, const cvd_loops *b)
{
    return a->count == b->count &&
           !memcmp(a->sizes, b->sizes, (size_t)a->count * sizeof *a->sizes) &&
           !memcmp(a->strides, b->strides, (size_t)a->count * sizeof *a->strides);
}

/* Whether the node runs the loops that it would if it worked along this axis of a plain image. */
static bool works_along(const cvd_step *step, const cvd_node *node, int axis)
{
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const bool reduces = node->operation.op == CVD_OP_REDUCE;
    cvd_node plain = *node;
    cvd_loop_nest *nest = cvd_operation_nest(&plain.operation);
    bool fits = nest->operand_count == 1 && (reduces || nest->extent == x->dims[axis]);
    *nest = (cvd_loop_nest){.rank = CVD_VIEW_RANK,
                            .sizes = {1},
                            .marked = 1U << axis,
                            .extent = nest->extent,
                            .per_image = true,
                            .operand_count = 1,
                            .operands = {image_access(x)},
                            .output = image_access(y)};
    for (int other = 0; other < CVD_VIEW_RANK; other++) {
        fits &= other == axis || x->dims[other] == y->dims[other];
        nest->sizes[other] = other == CVD_N ? 1 : (int)(reduces ? x : y)->dims[other];
    }
    const cvd_coalesced own = cvd_coalesce_loops(step, node),
                        wanted = cvd_coalesce_loops(step, &plain);
    return fits && loops_equal(&own.outer, &wanted.outer) &&
           loops_equal(&own.inner, &wanted.inner) && own.starts[CVD_X] == 0 &&
           (own.tap_stride == wanted.tap_stride || x->dims[axis] == 1);
}

static bool height_comes_first(const cvd_step *step)
{
    return works_along(step, &step->nodes[0], CVD_H) && works_along(step, &step->nodes[1], CVD_W);
}

const char *cvd_resize_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    (void)gpu;
    const cvd_node *nodes = step->nodes, *last = &nodes[step->node_count - 1];
    if (!cvd_step_matches(step, cvd_offer_resize))
        return "takes two resamples, and then an addition or an arg max";
    const bool reduces = last->operation.op == CVD_OP_REDUCE;
    bool plain = height_comes_first(step) ||
                 (works_along(step, &nodes[0], CVD_W) && works_along(step, &nodes[1], CVD_H));
    for (const cvd_node *node = nodes; node < nodes + 2; node++)
        plain &= node->operation.resample.fold == CVD_FOLD_SUM &&
                 (node == last || node->operation.activation == CVD_ACTIVATION_NONE);
    if (!plain || (reduces && !works_along(step, last, CVD_C)))
        return "takes sums along an image's height and width, and an arg max of its channels";
    for (int v = 0; v < step->value_count; v++) {
        const cvd_view *view = &step->values[v].view;
        if (view->dims[CVD_N] * view->strides[CVD_N] > INT32_MAX)
            return "takes up to 2^31 elements";
        if (step->values[v].role == CVD_VALUE_INNER || (reduces && v == last->output))
            continue;
        if (view->type != cvd_precision_storage(step->precision) ||
            view->strides[CVD_W] * (int64_t)cvd_dtype_bytes(view->type) % 16 != 0)
            return "needs floats of one type, in pitches that are multiples of 16 bytes";
    }
    return NULL;
}

cvd_resize_tiling cvd_resize_make_tiling(const cvd_step *step)
{
    const cvd_node *last = &step->nodes[step->node_count - 1];
    const cvd_view *x = cvd_node_input(step, step->nodes, 0), *y = cvd_node_output(step, last);
    cvd_resize_tiling t = {.width = cvd_divisor_make((int)y->dims[CVD_W]),
                           .height = cvd_divisor_make((int)y->dims[CVD_H]),
                           .channels = (int)x->dims[CVD_C],
                           .x_image = (int)x->strides[CVD_N],
                           .y_pitch = (int)y->strides[CVD_W],
                           .addend = -1,
                           .finds_largest = last->operation.op == CVD_OP_REDUCE};
    const int64_t packs = cvd_ceil_div(t.channels * (int64_t)cvd_dtype_bytes(x->type), 16);
    t.packs = cvd_divisor_make(t.finds_largest ? 1 : (int)packs);
    t.items = (int)cvd_view_pixels(y) * t.packs.value;
    for (int i = 0; i < 2; i++) {
        const bool is_height = height_comes_first(step) == (i == 0);
        t.axes[i] = (cvd_resize_axis){step->nodes[i].operation.resample.taps,
                                      (int)x->strides[is_height ? CVD_H : CVD_W], is_height};
    }
    if (last->operation.op == CVD_OP_ADD) {
        t.addend = last->inputs[last->inputs[0] == step->nodes[1].output];
        t.addend_pitch = (int)step->values[t.addend].view.strides[CVD_W];
    }
    return t;
}
