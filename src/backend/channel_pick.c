#include "backend/channel_pick.h"

#include "backend/weights.h"
#include "graph/activation.h"

const char *cvd_channel_pick_refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    if (step->node_count > 1)
        return "runs one layer at a time";
    const cvd_node *node = &step->nodes[0];
    const cvd_loop_nest *nest = &node->operation.resample.nest;
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const int axis = __builtin_ctz(nest->marked);
    const bool picks =
        node->operation.resample.taps == 1 && node->operation.resample.fold == CVD_FOLD_SUM &&
        nest->output.steps[axis].channels == 1 && nest->sizes[axis] == y->dims[CVD_C] &&
        cvd_operand_follows(nest, 0, true) && cvd_view_pixels(x) == cvd_view_pixels(y);
    return picks ? NULL : "takes one of a pixel's own channels for each output";
}

cvd_status cvd_channel_pick_bind(void *state, const cvd_step *step, const cvd_config *config,
                                 const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    const cvd_node *node = &step->nodes[0];
    const cvd_view *y = cvd_node_output(step, node);
    cvd_channel_pick *pick = state;
    *pick = (cvd_channel_pick){.d_x = binding->d_values[node->inputs[0]],
                               .d_y = binding->d_values[node->output],
                               .pixels = cvd_view_pixels(y),
                               .channels = (int)y->dims[CVD_C],
                               .x_pitch = (int)cvd_node_input(step, node, 0)->strides[CVD_W],
                               .y_pitch = (int)y->strides[CVD_W],
                               .activation = node->operation.activation};
    const size_t count = cvd_node_weight_count(step, node);
    return cvd_weight_pool_floats(binding->weights, node->weights, count, count, &pick->d_table,
                                  err);
}
