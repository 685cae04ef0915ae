#include "engine/network.h"

#include "backend/weights.h"
#include "base/arith.h"

enum { PAGE_BYTES = 4096 };

static size_t whole_pages(size_t bytes)
{
    return (size_t)cvd_round_up((int64_t)bytes, PAGE_BYTES);
}

static cvd_status lay_out(cvd_network *network, bool as_floats, cvd_error *err)
{
    const cvd_plan_set *set = &network->plans;
    CVD_TRY(cvd_row_layout_make(&network->layout, set->graph, set->largest_batch, as_floats, err));
    network->workspace_offset = whole_pages(set->arena_bytes);
    network->staging_offset = network->workspace_offset + whole_pages(set->workspace_bytes);
    /* Warming up reads a blank row from the outputs' memory. */
    network->needs =
        (cvd_needs){.device_bytes = network->staging_offset,
                    .output_bytes = (size_t)cvd_max((int64_t)network->layout.output_bytes,
                                                    (int64_t)network->layout.slot_bytes)};
    for (int i = 0; i < set->graph->input_count; i++) {
        const cvd_view view = cvd_tensor_view(set->graph, set->graph->inputs[i].tensor,
                                              set->largest_batch, set->precision);
        network->needs.device_bytes += cvd_ingest_staging_bytes(network->device, &view);
    }
    return CVD_OK;
}

cvd_status cvd_network_make(cvd_network *out, cvd_device *device, const cvd_graph *graph,
                            cvd_precision precision, const cvd_plan *plans, int count,
                            cvd_error *err)
{
    *out = (cvd_network){.device = device};
    if (cvd_weight_pool_create(&out->weights, device, err) ||
        cvd_plan_set_make(&out->plans, graph, precision, plans, count, err) ||
        lay_out(out, false, err)) {
        cvd_network_free(out);
        return err->status;
    }
    return CVD_OK;
}

void cvd_network_free(cvd_network *network)
{
    cvd_row_layout_free(&network->layout);
    cvd_plan_set_free(&network->plans);
    cvd_weight_pool_destroy(network->weights);
    *network = (cvd_network){0};
}

cvd_status cvd_network_output_floats(cvd_network *network, cvd_error *err)
{
    cvd_row_layout_free(&network->layout);
    return lay_out(network, true, err);
}

/* A packing may combine the weights of several layers, so all of them must be borrowed. */
cvd_weight_pool *cvd_network_weights_for(const cvd_network *network, const cvd_choice *choice)
{
    for (int i = 0; network->borrows && i < choice->layer_count; i++) {
        const cvd_layer *layer = &network->plans.graph->layers[choice->layers[i]];
        if ((layer->weights || layer->bias) && !network->borrows[choice->layers[i]])
            return network->weights;
    }
    return network->borrows ? network->lent_weights : network->weights;
}
