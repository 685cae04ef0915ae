#include "runtime/table.h"

static void offer_after(const cvd_graph *graph, int layer, cvd_group group, cvd_offers *out)
{
    const cvd_layer *second = cvd_group_add(&group, graph, layer, CVD_OP_RESAMPLE);
    if (second && cvd_group_add_producer(&group, graph, second->inputs[0], CVD_OP_RESAMPLE))
        cvd_offer(out, &group);
}

/* Two resamples, and perhaps an addition or an arg max after them. */
void cvd_offer_resize(const cvd_graph *graph, int last, cvd_offers *out)
{
    const cvd_layer *layer = &graph->layers[last];
    const cvd_operation *operation = &layer->operation;
    const bool is_ending =
        operation->op == CVD_OP_ADD ||
        (operation->op == CVD_OP_REDUCE && operation->reduce.fold == CVD_FOLD_ARGMAX);
    offer_after(graph, last, (cvd_group){0}, out);
    for (int i = 0; is_ending && i < layer->input_count; i++)
        offer_after(graph, cvd_private_producer(graph, layer->inputs[i]), (cvd_group){{last}, 1},
                    out);
}
