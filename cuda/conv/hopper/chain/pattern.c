#include "graph/quantisation/eligibility.h"
#include "runtime/table.h"

static bool is_dense_1x1(const cvd_layer *conv)
{
    return conv && cvd_layer_is_dense_conv(conv) && cvd_layer_is_1x1(conv);
}

/* Whether a layer up to `last` reads the reader's first input too. */
static bool has_other_reader(const cvd_graph *graph, const cvd_layer *reader, int last)
{
    const int tensor = reader->inputs[0];
    for (int i = graph->tensors[tensor].producer + 1; i <= last; i++)
        for (int j = &graph->layers[i] == reader; j < graph->layers[i].input_count; j++)
            if (graph->layers[i].inputs[j] == tensor)
                return true;
    return false;
}

/* Two 1x1 convolutions in a row, the middle and the tail; later layers may read the middle's output
 * too. They are offered with and without the middle's projection, and a larger head in front. */
void cvd_offer_chain(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *tail = cvd_group_add_conv(&group, graph, last);
    if (!is_dense_1x1(tail))
        return;
    const int before = graph->tensors[tail->inputs[0]].producer;
    const cvd_layer *middle = cvd_group_add_conv(&group, graph, before);
    if (!is_dense_1x1(middle) || last - before >= CVD_MAX_GROUP_SPAN ||
        has_other_reader(graph, tail, last))
        return;
    for (int with_head = 0; with_head < 2; with_head++) {
        cvd_group projected = group;
        cvd_offer(out, &group);
        if (cvd_group_add(&projected, graph, cvd_layer_projection(graph, middle), CVD_OP_CONV))
            cvd_offer(out, &projected);
        const cvd_layer *head =
            cvd_group_add_conv(&group, graph, cvd_private_producer(graph, middle->inputs[0]));
        if (!head || !cvd_layer_is_dense_conv(head) || cvd_layer_is_1x1(head) ||
            head->input_count > 1)
            return;
    }
}
