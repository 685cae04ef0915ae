/* scales.h: how one graph's tensors and weights map to 8 bits. A number is a quantised value times
 * a scale, with no zero point. One thread fills the scales, and after that they may be shared. */
#pragma once

#include "graph/quantisation/eligibility.h"

typedef struct {
    float least, most; /* of the finite numbers that calibration saw */
    /* This follows from the graph, for any input. In int8 the tensor is then unsigned. */
    bool never_negative;
    float scale[CVD_QUANT_TYPES];
} cvd_tensor_scales;

typedef struct {
    /* One for each filter of a dense convolution, and NULL for any other layer. In 8 bits a shift
     * is added to the bias, to undo what rounding does to the filter's mean sum. */
    float *weight_scales[CVD_QUANT_TYPES], *bias_shifts[CVD_QUANT_TYPES];
    char *fp16_reason[CVD_QUANT_TYPES]; /* why it is better off in fp16, or NULL */
} cvd_layer_scales;

typedef struct {
    uint64_t weights_hash;
    uint64_t pixels_hash; /* of what the inputs make of UINT8 pixels */
    int tensor_count, layer_count;
    cvd_tensor_scales *tensors; /* both by the optimised graph's indices */
    cvd_layer_scales *layers;
} cvd_scales;

/* Fills in what follows from the graph alone (the hashes and never_negative), and allocates the
 * arrays. The caller owns *out, and *out owns the reasons that are put in it. */
cvd_status cvd_scales_create(cvd_scales **out, const cvd_graph *graph, cvd_error *err);
void cvd_scales_destroy(cvd_scales *scales); /* accepts NULL */

/* The quantiser for a tensor, and the one for a filter's weights. */
cvd_function cvd_tensor_quantiser(const cvd_tensor_scales *tensor, cvd_quant_type type);
cvd_function cvd_filter_quantiser(const cvd_layer_scales *layer, cvd_quant_type type, int filter);

/* Whether the layer can run in the type, and the scales do not keep it in fp16. */
bool cvd_scales_choose(const cvd_scales *scales, const cvd_graph *graph, int layer,
                       cvd_quant_type type);
