/* The patterns that several of the GPU's algorithms have. */
#include "backend/device.h"
#include "base/arith.h"
#include "runtime/table.h"

void cvd_offer_nothing(const cvd_graph *graph, int last, cvd_offers *out)
{
    (void)graph, (void)last, (void)out;
}

/* A convolution and its activation, and perhaps an addition after that. */
void cvd_offer_conv_epilogue(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_offer_conv_activation(graph, last, out);
    cvd_group group = {0};
    const cvd_layer *add = cvd_group_add(&group, graph, last, CVD_OP_ADD);
    if (!add)
        return;
    const int later = (int)cvd_max(cvd_private_producer(graph, add->inputs[0]),
                                   cvd_private_producer(graph, add->inputs[1]));
    const cvd_layer *conv = cvd_group_add_conv(&group, graph, later);
    if (conv && conv->input_count == 1 && group.layer_count == 3)
        cvd_offer(out, &group);
}

void cvd_cuda_offer(const cvd_graph *graph, int last, cvd_offers *out)
{
#define PATTERN(name, pattern) pattern,
    static cvd_pattern *const patterns[] = {CVD_CUDA_ALGORITHMS(PATTERN, PATTERN)};
    for (size_t i = CVD_COUNT(patterns); i-- > 0;) /* in the order of cvd_backend_offer */
        patterns[i](graph, last, out);
}
