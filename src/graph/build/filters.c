/* A convolution's filters. Where they lie in the model's file, the layer records that origin, and a
 * graph that defers its filters copies nothing. */
#include "graph/build/internal.h"

#include "base/hash.h"

static bool is_in_file(const cvd_array *filters)
{
    return filters->constants == filters->in_file;
}

void cvd_builder_expect_filters(cvd_builder *b, const cvd_array *filters)
{
    b->graph->skips_next_filters = b->defers_filters && is_in_file(filters);
}

static uint64_t origin_of(const cvd_array *filters)
{
    uint64_t hash = cvd_hash_number(CVD_HASH_START, (uintptr_t)filters->constants);
    hash = cvd_hash_number(hash, (uint64_t)filters->start.channels);
    for (int axis = 0; axis < filters->shape.rank; axis++) {
        hash = cvd_hash_number(hash, (uint64_t)filters->shape.dims[axis]);
        hash = cvd_hash_number(hash, (uint64_t)filters->steps[axis].channels);
    }
    return hash;
}

bool cvd_builder_read_filters(cvd_builder *b, const cvd_array *filters, const cvd_array *result)
{
    b->graph->skips_next_filters = false;
    if (!result)
        return false;
    cvd_layer *layer = cvd_builder_producer(b, result);
    layer->origin = is_in_file(filters) ? origin_of(filters) : 0;
    return !layer->weights || cvd_array_read(b, filters, layer->weights);
}
