/* eligibility.h: which layers can run in 8 bits, and which tensors that puts in 8 bits. */
#pragma once

#include "graph/graph.h"

/* Only these run in 8 bits. */
static inline bool cvd_layer_is_dense_conv(const cvd_layer *layer)
{
    return layer->operation.op == CVD_OP_CONV && layer->operation.conv.groups == 1;
}

/* Why a convolution cannot run in this type, whatever its scales; NULL if it can. */
const char *cvd_quant_refusal(const cvd_graph *graph, const cvd_layer *conv, cvd_quant_type type);

/* Why it should stay in fp16: that refusal, or too few channels to gain speed. NULL if neither. */
const char *cvd_quant_fp16_reason(const cvd_graph *graph, const cvd_layer *conv,
                                  cvd_quant_type type);

/* The 1x1 convolution that does nothing but make this one's residual, or CVD_NO_LAYER. */
int cvd_layer_projection(const cvd_graph *graph, const cvd_layer *conv);

/* If the layer is an activation and the only reader of a convolution, the index of that
 * convolution; else CVD_NO_LAYER. */
int cvd_layer_activates(const cvd_graph *graph, const cvd_layer *layer);

/* Whether an 8-bit convolution reads this input quantised. A projection's result is not, so that a
 * fused kernel can add up both convolutions in one accumulator. */
static inline bool cvd_conv_quantises_input(const cvd_graph *graph, const cvd_layer *conv,
                                            int input)
{
    return input == 0 || cvd_layer_projection(graph, conv) == CVD_NO_LAYER;
}

typedef struct {
    bool wanted;    /* an 8-bit convolution reads it quantised, perhaps through max pools */
    bool quantised; /* it is also stored quantised, so all its readers see it rounded */
} cvd_quant_use;

/* Fills uses[tensor], given chosen[layer] for the convolutions that run in 8 bits. A wanted tensor
 * is stored quantised if it is no graph output and comes from such a convolution, from its
 * activation, or from a max pool of a quantised tensor. */
void cvd_mark_quant_uses(const cvd_graph *graph, const bool *chosen, cvd_quant_use *uses);

/* The name of the layer that converts a tensor to another type, such as "conv1#int8". */
typedef struct {
    char text[320];
} cvd_conversion_name;

cvd_conversion_name cvd_name_conversion(const cvd_graph *graph, int tensor, const char *type);
