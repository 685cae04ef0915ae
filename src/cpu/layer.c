#include "cpu/layer.h"

#include "backend/epilogue.h"
#include "base/arith.h"

static const double bytes_per_thread_s = 30e9, loop_s = 2e-6;

const char *cvd_cpu_precision_refusal(const cvd_step *step)
{
    return step->precision == CVD_FP32 ? NULL : "runs in fp32 only";
}

const char *cvd_cpu_layer_refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    return step->node_count == 1 ? cvd_cpu_precision_refusal(step) : "runs one layer at a time";
}

static bool has_activation(cvd_function function, cvd_precision precision)
{
    (void)precision;
    return cvd_function_has_kernel(function.kind);
}

static const cvd_epilogue_rules rules = {.has_activation = has_activation, .activation_last = true};

int cvd_cpu_conv_end(const cvd_step *step, int node)
{
    return cvd_epilogue_match(step, node, rules).next_node;
}

const char *cvd_cpu_conv_refusal(const cvd_step *step)
{
    return cvd_cpu_conv_end(step, 0) == step->node_count ? cvd_cpu_precision_refusal(step)
                                                         : "fuses only an activation";
}

double cvd_cpu_estimate_s(const cvd_device *device, double arithmetic_s, double bytes,
                          int64_t items)
{
    const double busiest_share = (double)cvd_ceil_div(items, device->threads) / (double)items;
    return loop_s + (arithmetic_s + bytes / bytes_per_thread_s) * busiest_share;
}

size_t cvd_cpu_layer_configs(const cvd_step *step, const cvd_device *device,
                             cvd_config out[CVD_MAX_CONFIGS])
{
    out[0] = (cvd_config){.text = "plain",
                          .estimate_s =
                              cvd_cpu_estimate_s(device, 0, cvd_step_bytes(step), device->threads)};
    return 1;
}

cvd_cpu_layer cvd_cpu_layer_at(const cvd_step *step, int index, const cvd_binding *binding)
{
    const cvd_node *node = &step->nodes[index];
    const cvd_epilogue epilogue = cvd_epilogue_match(step, index, rules);
    cvd_cpu_layer layer = {.kernels = cvd_cpu_kernels(binding->stream->device),
                           .op = node->operation.op,
                           .count_padding = node->operation.op == CVD_OP_AVG_POOL &&
                                            node->operation.pool.count_padding,
                           .conv = cvd_node_conv(step, node),
                           .x = binding->d_values[node->inputs[0]]};
    layer.out = (cvd_cpu_epilogue){
        .y = binding->d_values[epilogue.output],
        .residual = epilogue.residual == CVD_NO_VALUE ? NULL : binding->d_values[epilogue.residual],
        .y_pitch = step->values[epilogue.output].view.strides[CVD_W],
        .residual_pitch = layer.conv.residual_pitch,
        .least = epilogue.least,
        .most = epilogue.most,
        .activation = epilogue.activation};
    return layer;
}

cvd_status cvd_cpu_layer_bind(void *state, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    *(cvd_cpu_layer *)state = cvd_cpu_layer_at(step, 0, binding);
    return CVD_OK;
}
