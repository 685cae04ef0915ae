#include "graph/quantisation/eligibility.h"
#include "runtime/table.h"

/* A convolution in fp16, with its projection if that is in fp16 too, and the layer that quantises
 * its result. */
static void offer_quantising(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *identity = cvd_group_add(&group, graph, last, CVD_OP_IDENTITY);
    if (!identity || !cvd_is_quantised(graph->tensors[identity->outputs[0]].quantisation))
        return;
    const cvd_layer *conv =
        cvd_group_add_conv(&group, graph, cvd_private_producer(graph, identity->inputs[0]));
    if (!conv || !cvd_layer_is_dense_conv(conv) || conv->weight_scales)
        return;
    const int projection = cvd_layer_projection(graph, conv);
    if (projection != CVD_NO_LAYER && !graph->layers[projection].weight_scales)
        cvd_group_add(&group, graph, projection, CVD_OP_CONV);
    cvd_offer(out, &group);
}

/* Besides an epilogue, a GEMM takes in the 1x1 projection that makes its residual, as one longer
 * sum. A 1x1 also takes in a concat before it, whose inputs it reads where they are. */
void cvd_offer_igemm(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_offer_conv_epilogue(graph, last, out);
    offer_quantising(graph, last, out);
    cvd_group projected = {0};
    const cvd_layer *conv = cvd_group_add_conv(&projected, graph, last);
    if (!conv || !cvd_layer_is_dense_conv(conv))
        return;
    cvd_group joined = projected;
    if (cvd_group_add(&projected, graph, cvd_layer_projection(graph, conv), CVD_OP_CONV))
        cvd_offer(out, &projected);
    if (cvd_layer_is_1x1(conv) &&
        cvd_group_add_producer(&joined, graph, conv->inputs[0], CVD_OP_CONCAT))
        cvd_offer(out, &joined);
}
