#include "calibrate/weights.h"

#include "calibrate/histogram.h"

#include <math.h>

static float largest_weight(const cvd_graph *graph, const cvd_layer *conv, int filter)
{
    const size_t each = cvd_layer_weight_count(graph, conv) / (size_t)conv->operation.conv.filters;
    float largest = 0;
    for (size_t i = 0; i < each; i++)
        largest = fmaxf(largest, fabsf(conv->weights[(size_t)filter * each + i]));
    return largest;
}

void cvd_fit_weights(cvd_scales *scales, cvd_quant_type type, const cvd_graph *graph, int layer)
{
    cvd_layer_scales *own = &scales->layers[layer];
    for (int k = 0; k < graph->layers[layer].operation.conv.filters; k++)
        own->weight_scales[type][k] =
            cvd_scale_reaching(largest_weight(graph, &graph->layers[layer], k),
                               cvd_filter_quantiser(own, type, k).kind);
}

void cvd_tie_weights(cvd_scales *scales, cvd_quant_type type, const cvd_graph *graph,
                     const int layers[2])
{
    cvd_function inputs[2];
    for (int i = 0; i < 2; i++)
        inputs[i] =
            cvd_tensor_quantiser(&scales->tensors[graph->layers[layers[i]].inputs[0]], type);
    const int filters = graph->layers[layers[0]].operation.conv.filters;
    for (int k = 0; k < filters; k++) {
        float *own[2];
        double units[2];
        for (int i = 0; i < 2; i++) {
            own[i] = &scales->layers[layers[i]].weight_scales[type][k];
            units[i] = (double)inputs[i].alpha * *own[i];
        }
        const bool first_is_zero = largest_weight(graph, &graph->layers[layers[0]], k) == 0;
        const bool second_is_zero = largest_weight(graph, &graph->layers[layers[1]], k) == 0;
        const int finer = second_is_zero || (!first_is_zero && units[1] < units[0]);
        const double tied = units[!finer] / inputs[finer].alpha;
        if (tied > 1e-30 && tied < 1e30)
            *own[finer] = (float)tied;
    }
}
