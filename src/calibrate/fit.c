/* fit.c: chooses each tensor's scale from its values on the samples, and each filter's from its
 * weights. */
#include "calibrate/calibrate.h"

#include "calibrate/histogram.h"
#include "calibrate/observe.h"
#include "calibrate/weights.h"

#include <stdlib.h>
#include <string.h>

static void record(void *histograms, int tensor, const cvd_shape *shape, const float *values)
{
    cvd_histogram_add((cvd_histogram *)histograms + tensor, values,
                      (size_t)cvd_shape_elements(shape));
}

static void fit_tensor(cvd_tensor_scales *tensor, const cvd_histogram *histogram)
{
    tensor->least = histogram->least;
    tensor->most = histogram->most;
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
        tensor->scale[type] =
            cvd_histogram_scale(histogram, cvd_tensor_quantiser(tensor, type).kind);
}

/* Whether the layer only picks or moves numbers, so that it can work on quantised values as they
 * are. */
static bool stays_quantised(const cvd_layer *layer, const cvd_scales *scales)
{
    return (layer->operation.op == CVD_OP_MAX_POOL || layer->operation.op == CVD_OP_FLATTEN) &&
           scales->tensors[layer->inputs[0]].never_negative ==
               scales->tensors[layer->outputs[0]].never_negative;
}

/* Both sides of such a layer get one scale, and so nothing is rounded twice. It is the result's,
 * unless the input has other readers to suit. */
static void share_scales(cvd_scales *scales, const cvd_graph *graph)
{
    cvd_tensor_scales *tensors = scales->tensors;
    for (int l = graph->layer_count - 1; l >= 0; l--) {
        const cvd_layer *layer = &graph->layers[l];
        if (stays_quantised(layer, scales) && graph->tensors[layer->inputs[0]].readers == 1)
            memcpy(tensors[layer->inputs[0]].scale, tensors[layer->outputs[0]].scale,
                   sizeof tensors->scale);
    }
    for (const cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count;
         layer++)
        if (stays_quantised(layer, scales))
            memcpy(tensors[layer->outputs[0]].scale, tensors[layer->inputs[0]].scale,
                   sizeof tensors->scale);
}

cvd_status cvd_fit_scales(const cvd_calibration *job, cvd_scales *scales, cvd_error *err)
{
    const cvd_graph *graph = job->graph;
    cvd_histogram *histograms = calloc((size_t)graph->tensor_count, sizeof *histograms);
    if (!histograms)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the histograms");
    const cvd_status status = cvd_observe(job, job->samples.count, record, histograms, err);
    if (status == CVD_OK) {
        for (int t = 0; t < graph->tensor_count; t++)
            fit_tensor(&scales->tensors[t], &histograms[t]);
        share_scales(scales, graph);
        for (int l = 0; l < graph->layer_count; l++)
            for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
                if (cvd_layer_is_dense_conv(&graph->layers[l]))
                    cvd_fit_weights(scales, type, graph, l);
    }
    free(histograms);
    return status;
}
