/* Ties the kernels of this folder to their tensors. */
#include "backend/portable/indexing/sampling.h"
#include "backend/portable/indexing/scatter.h"

#include "base/arith.h"

cvd_flat_tensor cvd_flat_bind(const cvd_step *step, const cvd_binding *binding, int value)
{
    const cvd_view *view = &step->values[value].view;
    return (cvd_flat_tensor){binding->d_values[value], view->type, view->dims[CVD_C],
                             view->strides[CVD_W]};
}

cvd_status cvd_cumulative_sum_bind(void *args, const cvd_step *step, const cvd_config *config,
                                   const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    const cvd_node *node = &step->nodes[0];
    const int extent = node->operation.cumulative_sum.lines.extent;
    *(cvd_cumulative_sum_args *)args = (cvd_cumulative_sum_args){
        .items = {cvd_view_elements(cvd_node_output(step, node)) / extent, extent},
        .input = cvd_flat_bind(step, binding, node->inputs[0]),
        .output = cvd_flat_bind(step, binding, node->output),
        .scan = node->operation.cumulative_sum,
        .activation = node->operation.activation,
        .integer = cvd_node_is_integer(step, node)};
    return CVD_OK;
}

/* All but the memory. */
static cvd_scatter_args plan_scatter(const cvd_step *step)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_scatter *scatter = &node->operation.scatter;
    const cvd_view *output = cvd_node_output(step, node);
    const int64_t elements = cvd_view_elements(output), inner = scatter->lines.inner;
    const int64_t indices = cvd_view_elements(cvd_node_input(step, node, 1));
    const int64_t updates = cvd_view_elements(cvd_node_input(step, node, 2));
    const int64_t destinations = indices == updates ? elements : elements / inner;
    const bool sorts = scatter->reduction != CVD_SCATTER_REPLACE && output->type != CVD_I64;
    return (cvd_scatter_args){.items = {destinations, indices, sorts ? destinations : 0, elements},
                              .extent = scatter->lines.extent,
                              .count = updates / (elements / scatter->lines.extent),
                              .inner = inner,
                              .index_inner = indices == updates ? inner : 1,
                              .reduction = scatter->reduction,
                              .activation = node->operation.activation};
}

size_t cvd_scatter_workspace_bytes(const cvd_step *step)
{
    const cvd_scatter_args a = plan_scatter(step);
    return (size_t)(a.items[CVD_SCATTER_CLEAR] + a.items[CVD_SCATTER_LINK]) * sizeof *a.d_heads;
}

cvd_status cvd_scatter_bind(void *args, const cvd_step *step, const cvd_config *config,
                            const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    const cvd_node *node = &step->nodes[0];
    cvd_scatter_args *a = args;
    *a = plan_scatter(step);
    a->data = cvd_flat_bind(step, binding, node->inputs[0]);
    a->indices = cvd_flat_bind(step, binding, node->inputs[1]);
    a->updates = cvd_flat_bind(step, binding, node->inputs[2]);
    a->output = cvd_flat_bind(step, binding, node->output);
    a->d_heads = binding->d_workspace;
    a->d_next = a->d_heads + a->items[CVD_SCATTER_CLEAR];
    return CVD_OK;
}

static cvd_items bind_maps(cvd_sampled_maps *a, const cvd_step *step, const cvd_binding *binding)
{
    const cvd_node *node = &step->nodes[0];
    const int64_t channels = cvd_node_input(step, node, 0)->dims[CVD_C];
    const int64_t pixels = cvd_view_elements(cvd_node_output(step, node)) / channels;
    *a = (cvd_sampled_maps){.maps = cvd_flat_bind(step, binding, node->inputs[0]),
                            .output = cvd_flat_bind(step, binding, node->output),
                            .runs = cvd_ceil_div(channels, CVD_CHANNEL_RUN),
                            .activation = node->operation.activation};
    return (cvd_items){pixels * a->runs, 4 * (int64_t)cvd_node_terms(step, node)};
}

cvd_status cvd_grid_sample_bind(void *args, const cvd_step *step, const cvd_config *config,
                                const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    const cvd_node *node = &step->nodes[0];
    const int *sizes = node->operation.grid_sample.sizes;
    const int64_t maps =
        cvd_view_pixels(cvd_node_input(step, node, 0)) / sizes[0] / sizes[1] / sizes[2];
    cvd_grid_sample_args *a = args;
    a->items = bind_maps(&a->sampled, step, binding);
    a->grid = cvd_flat_bind(step, binding, node->inputs[1]);
    a->sample = node->operation.grid_sample;
    a->points = cvd_view_pixels(cvd_node_input(step, node, 1)) / maps;
    return CVD_OK;
}

cvd_status cvd_roi_align_bind(void *args, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    const cvd_node *node = &step->nodes[0];
    const cvd_roi_align *align = &node->operation.roi_align;
    const int64_t rows = cvd_view_pixels(cvd_node_input(step, node, 0)) / align->sizes[0] /
                         align->sizes[1] / align->maps;
    cvd_roi_align_args *a = args;
    a->items = bind_maps(&a->sampled, step, binding);
    a->boxes = cvd_flat_bind(step, binding, node->inputs[1]);
    a->indices = cvd_flat_bind(step, binding, node->inputs[2]);
    a->align = *align;
    a->boxes_per_row = cvd_view_elements(cvd_node_input(step, node, 2)) / rows;
    return CVD_OK;
}
