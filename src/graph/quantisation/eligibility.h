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

/* That, or else that it has too few channels to gain by it. */
const char *cvd_quant_futility(const cvd_graph *graph, const cvd_layer *conv, cvd_quant_type type);

/* The 1x1 convolution that does nothing but make this one's residual, or CVD_NO_LAYER. */
int cvd_layer_projection(const cvd_graph *graph, const cvd_layer *conv);

/* The convolution whose sums the layer alone reads and activates, or CVD_NO_LAYER. */
int cvd_layer_activates(const cvd_graph *graph, const cvd_layer *layer);

/* Whether an 8-bit convolution takes this input as codes. A projection's result is left as it is,
 * so that the two sums can be one. */
static inline bool cvd_conv_quantises_input(const cvd_graph *graph, const cvd_layer *conv,
                                            int input)
{
    return input == 0 || cvd_layer_projection(graph, conv) == CVD_NO_LAYER;
}

typedef struct {
    bool wanted;    /* an 8-bit convolution reads its codes, perhaps through max pools */
    bool quantised; /* it is also written as codes, so all its readers see it rounded */
} cvd_quant_use;

/* Fills uses, by tensor, for the convolutions that are chosen, by layer. A wanted tensor is coded
 * if it comes from one of those, its activation or a max pool of codes, and is no output. */
void cvd_mark_quant_uses(const cvd_graph *graph, const bool *chosen, cvd_quant_use *uses);

/* For the layer that gives a tensor in another type: "conv1#int8". */
typedef struct {
    char text[320];
} cvd_twin_text;

cvd_twin_text cvd_twin_name(const cvd_graph *graph, int tensor, const char *type);
