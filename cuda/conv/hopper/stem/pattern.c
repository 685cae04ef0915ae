#include "runtime/table.h"

/* A convolution with its activation, or with a max pool that is its only reader. */
void cvd_offer_stem(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_offer_conv_activation(graph, last, out);
    cvd_group group = {0};
    const cvd_layer *pool = cvd_group_add(&group, graph, last, CVD_OP_MAX_POOL);
    const cvd_layer *conv =
        pool ? cvd_group_add_producer(&group, graph, pool->inputs[0], CVD_OP_CONV) : NULL;
    if (conv && conv->input_count == 1)
        cvd_offer(out, &group);
}
