#include "runtime/table.h"

/* A normalisation, and a scale that is its only reader. */
void cvd_offer_norm_scale(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *scale = cvd_group_add(&group, graph, last, CVD_OP_SCALE);
    if (scale && cvd_group_add_producer(&group, graph, scale->inputs[0], CVD_OP_NORMALISE))
        cvd_offer(out, &group);
}
