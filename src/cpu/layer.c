#include "cpu/layer.h"

#include "base/arith.h"
#include "graph/activation.h"

#include <string.h>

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

int cvd_cpu_conv_end(const cvd_step *step, int node)
{
    if (node + 1 == step->node_count)
        return node + 1;
    const cvd_node *conv = &step->nodes[node], *next = conv + 1;
    const cvd_view *sums = cvd_node_output(step, conv);
    const bool fuses =
        conv->operation.op == CVD_OP_CONV && conv->operation.activation == CVD_ACTIVATION_NONE &&
        cvd_operation_is_activation(&next->operation) &&
        next->operation.activation == CVD_ACTIVATION_NONE &&
        cvd_function_has_kernel(next->operation.function.kind) && next->inputs[0] == conv->output &&
        step->values[conv->output].role == CVD_VALUE_INNER &&
        memcmp(sums->dims, cvd_node_output(step, next)->dims, sizeof sums->dims) == 0;
    return node + 1 + fuses;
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

size_t cvd_cpu_offer(cvd_config *out, size_t count, const cvd_config *config)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(out[i].text, config->text) == 0)
            return count;
    out[count] = *config;
    return count + 1;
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
    const cvd_node *last = &step->nodes[cvd_cpu_conv_end(step, index) - 1];
    cvd_cpu_layer layer = {.kernels = cvd_cpu_kernels(binding->stream->device),
                           .op = node->operation.op,
                           .count_padding = node->operation.count_padding,
                           .conv = cvd_node_conv(step, node),
                           .x = binding->d_values[node->inputs[0]]};
    layer.out = (cvd_epilogue){
        .y = binding->d_values[last->output],
        .residual = node->input_count > 1 ? binding->d_values[node->inputs[1]] : NULL,
        .y_pitch = cvd_node_output(step, last)->strides[CVD_W],
        .residual_pitch = layer.conv.residual_pitch,
        .least = cvd_cpu_least(node->operation.activation),
        .most = INFINITY};
    const cvd_function *function = &last->operation.function;
    if (last != node && function->kind == CVD_FN_CLIP) {
        layer.out.least = function->alpha;
        layer.out.most = function->beta;
    } else if (last != node) {
        layer.out.function = *function;
    }
    return layer;
}

cvd_status cvd_cpu_layer_bind(void *state, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    *(cvd_cpu_layer *)state = cvd_cpu_layer_at(step, 0, binding);
    return CVD_OK;
}
