/* Scale, add and the lone activation: each output comes from the inputs at its own place. */
#include "cpu/layer.h"

#include "backend/weights.h"

static void map_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_cpu_layer *layer = context;
    const int64_t pitch = layer->conv.x_pitch;
    const cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&layer->out, first, 0);
    layer->kernels->scale(layer->x + first * pitch, pitch, end - first, layer->conv.c,
                          layer->weights, layer->bias, &out);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    cvd_cpu_layer *layer = state;
    CVD_TRY(cvd_cpu_layer_bind(layer, step, config, binding, err));
    if (layer->op != CVD_OP_SCALE)
        return CVD_OK;
    const cvd_node *node = &step->nodes[0];
    const size_t count = (size_t)layer->conv.c;
    CVD_TRY(cvd_weight_pool_floats(binding->weights, node->weights, count, count, &layer->weights,
                                   err));
    return cvd_weight_pool_floats(binding->weights, node->bias, count, count, &layer->bias, err);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const cvd_cpu_layer *)state)->conv;
    cvd_cpu_loop(stream, cvd_conv_pixels(conv), conv->c, map_pixels, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_elementwise = {
    .name = "elementwise",
    .revision = 2,
    .ops = 1U << CVD_OP_SCALE | 1U << CVD_OP_ADD | 1U << CVD_OP_IDENTITY,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_cpu_layer),
    .bind = bind,
    .run = run,
};
