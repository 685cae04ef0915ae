#include "backend/cooperative/kernels.h"

#include "base/arith.h"
#include "graph/ops/selection/lines.h"

const char *cvd_cooperative_refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    if (step->node_count > 1)
        return "runs one layer at a time";
    const bool integers = cvd_node_input(step, step->nodes, 0)->type == CVD_I64;
    return step->nodes[0].operation.op == CVD_OP_NMS && integers ? "needs scores that are floats"
                                                                 : NULL;
}

static cvd_lines lines_of(const cvd_step *step, const cvd_binding *binding, int value)
{
    const cvd_view *view = &step->values[value].view;
    return (cvd_lines){binding->d_values[value], view->type, (int)view->dims[CVD_C],
                       (int)view->strides[CVD_W], cvd_view_pixels(view)};
}

static cvd_lines input_lines(const cvd_step *step, const cvd_binding *binding, int input)
{
    const cvd_node *node = step->nodes;
    return input < node->input_count ? lines_of(step, binding, node->inputs[input])
                                     : (cvd_lines){0};
}

static cvd_selection selection_of(const cvd_step *step, const cvd_binding *binding)
{
    const cvd_node *node = step->nodes;
    return (cvd_selection){
        input_lines(step, binding, 0),
        {lines_of(step, binding, node->outputs[0]), lines_of(step, binding, node->outputs[1])},
        node->operation.activation};
}

/* Sorting a few entries too many is cheaper than another pass of the radix select. */
static int top_k_room(const cvd_step *step)
{
    const int64_t k = step->nodes[0].operation.top_k.k;
    const int64_t room =
        k <= CVD_SHARED_ENTRIES ? cvd_min(2 * k + CVD_WARP, CVD_SHARED_ENTRIES) : k + k / 4;
    return (int)cvd_min(room, cvd_node_input(step, step->nodes, 0)->dims[CVD_C]);
}

size_t cvd_top_k_workspace_bytes(const cvd_step *step)
{
    const int64_t room = top_k_room(step);
    const int64_t lines = cvd_view_pixels(cvd_node_output(step, step->nodes));
    return room > CVD_SHARED_ENTRIES ? (size_t)(2 * room * lines) * sizeof(cvd_contender) : 0;
}

cvd_status cvd_top_k_bind(void *args, const cvd_step *step, const cvd_config *config,
                          const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    *(cvd_top_k_args *)args = (cvd_top_k_args){
        .lines = selection_of(step, binding),
        .count = input_lines(step, binding, 1),
        .smallest = step->nodes[0].operation.top_k.smallest,
        .room = top_k_room(step),
        .d_workspace = cvd_top_k_workspace_bytes(step) ? binding->d_workspace : NULL};
    return CVD_OK;
}

size_t cvd_nonzero_workspace_bytes(const cvd_step *step)
{
    (void)step;
    return 0;
}

cvd_status cvd_nonzero_bind(void *args, const cvd_step *step, const cvd_config *config,
                            const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    ((cvd_nonzero_args *)args)->lines = selection_of(step, binding);
    return CVD_OK;
}

size_t cvd_nms_workspace_bytes(const cvd_step *step)
{
    return (size_t)cvd_view_elements(cvd_node_output(step, step->nodes)) * sizeof(cvd_box);
}

cvd_status cvd_nms_bind(void *args, const cvd_step *step, const cvd_config *config,
                        const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    *(cvd_nms_args *)args =
        (cvd_nms_args){.lines = selection_of(step, binding),
                       .boxes = input_lines(step, binding, CVD_NMS_BOXES),
                       .count = input_lines(step, binding, CVD_NMS_COUNT),
                       .limit = input_lines(step, binding, CVD_NMS_LIMIT),
                       .iou = input_lines(step, binding, CVD_NMS_IOU),
                       .least_score = input_lines(step, binding, CVD_NMS_LEAST_SCORE),
                       .centres = step->nodes[0].operation.nms.centres,
                       .d_kept = binding->d_workspace};
    return CVD_OK;
}
