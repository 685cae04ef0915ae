#include "graph/activation.h"
#include "runtime/table.h"

/* A normalisation, and then a scale, an activation or both. */
void cvd_offer_norm_epilogue(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_operation *operation = &graph->layers[last].operation;
    if (cvd_operation_is_activation(operation) &&
        cvd_function_is_activation(operation->map.function.kind) &&
        cvd_group_add(&group, graph, last, CVD_OP_MAP))
        last = cvd_private_producer(graph, graph->layers[last].inputs[0]);
    if (cvd_group_add(&group, graph, last, CVD_OP_SCALE))
        last = cvd_private_producer(graph, graph->layers[last].inputs[0]);
    if (cvd_group_add(&group, graph, last, CVD_OP_NORMALISE))
        cvd_offer(out, &group);
}
