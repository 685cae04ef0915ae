#include "graph/activation.h"
#include "runtime/table.h"

/* A global average, two convolutions of it, and the averaged tensor times their result. */
void cvd_offer_squeeze_excite(const cvd_graph *graph, int last, cvd_offers *out)
{
    const cvd_layer *multiply = &graph->layers[last];
    const int gates = cvd_operation_gates(&multiply->operation);
    if (gates < 0)
        return;
    cvd_group group = {{last}, 1};
    int tensor = multiply->inputs[gates];
    for (int i = 0; i < 2; i++) {
        const cvd_layer *conv =
            cvd_group_add_conv(&group, graph, cvd_private_producer(graph, tensor));
        if (!conv || conv->input_count > 1)
            return;
        tensor = conv->inputs[0];
    }
    const cvd_layer *pool = cvd_group_add_producer(&group, graph, tensor, CVD_OP_GLOBAL_AVG_POOL);
    if (pool && pool->inputs[0] == multiply->inputs[1 - gates])
        cvd_offer(out, &group);
}
