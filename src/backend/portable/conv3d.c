#include "backend/portable/conv3d.h"

#include "backend/weights.h"

static void pack_filters_last(void *packed, const float *source, const void *context)
{
    const cvd_conv *conv = context;
    const int64_t channels = conv->c / conv->groups, taps = cvd_conv_taps(conv);
    for (int64_t k = 0; k < conv->k; k++)
        for (int64_t c = 0; c < channels; c++)
            for (int64_t tap = 0; tap < taps; tap++)
                ((float *)packed)[(tap * channels + c) * conv->k + k] = *source++;
}

cvd_status cvd_direct3d_bind(void *args, const cvd_step *step, const cvd_config *config,
                             const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    const cvd_node *node = &step->nodes[0];
    const cvd_view *y = cvd_node_output(step, node);
    cvd_direct3d_args *a = args;
    *a = (cvd_direct3d_args){.items = {cvd_view_elements(y), (int64_t)cvd_node_terms(step, node)},
                             .conv = cvd_node_conv(step, node),
                             .type = y->type,
                             .d_x = binding->d_values[node->inputs[0]],
                             .d_residual =
                                 node->input_count > 1 ? binding->d_values[node->inputs[1]] : NULL,
                             .d_y = binding->d_values[node->output]};
    const cvd_packing packing =
        cvd_packing_make(node->weights, cvd_node_weight_count(step, node) * sizeof(float),
                         pack_filters_last, &a->conv, "floats with filters last");
    const void *d_weights = NULL;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_weights, err));
    a->d_weights = d_weights;
    const size_t filters = (size_t)a->conv.k;
    return cvd_weight_pool_floats(binding->weights, node->bias, filters, filters, &a->d_bias, err);
}
