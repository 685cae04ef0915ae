#include "cpu/conv/panels.h"

#include "backend/weights.h"

cvd_panels cvd_panels_make(const cvd_conv *conv, int64_t lanes, int64_t most_width)
{
    const int64_t filters = conv->k / conv->groups;
    const int64_t width =
        cvd_round_up(cvd_ceil_div(filters, cvd_ceil_div(filters, most_width)), lanes);
    return (cvd_panels){.groups = conv->groups,
                        .filters = filters,
                        .lanes = lanes,
                        .width = width,
                        .per_group = cvd_ceil_div(filters, width)};
}

/* The source is [K][channels][taps]; a bias has one channel and one tap. */
typedef struct {
    const cvd_panels *panels;
    int64_t channels, taps;
} source_shape;

static void pack(void *packed, const float *source, const void *context)
{
    const source_shape shape = *(const source_shape *)context;
    const int64_t depth = shape.channels * shape.taps;
    for (int64_t index = 0; index < cvd_panels_count(shape.panels); index++) {
        const cvd_panel panel = cvd_panel_at(shape.panels, index);
        /* A few filters at a time, whose lines stay in the cache even if they share a set. */
        for (int64_t first = 0; first < panel.columns; first += 8) {
            const float *from = source + (panel.first_filter + first) * depth;
            float *to = (float *)packed + panel.start * depth + first;
            const int64_t count = cvd_min(8, panel.columns - first);
            for (int64_t c = 0; c < shape.channels; c++)
                for (int64_t tap = 0; tap < shape.taps; tap++)
                    for (int64_t k = 0; k < count; k++)
                        to[(tap * shape.channels + c) * panel.width + k] =
                            from[k * depth + c * shape.taps + tap];
        }
    }
}

static cvd_status get_packed(cvd_weight_pool *pool, const float *source, const source_shape *shape,
                             const float **out, cvd_error *err)
{
    const int64_t floats = cvd_panels_columns(shape->panels) * shape->channels * shape->taps;
    const cvd_packing packing = cvd_packing_make(
        source, (size_t)floats * sizeof(float), pack, shape, "panels of %d by %d in %d groups",
        (int)shape->panels->width, (int)shape->panels->lanes, (int)shape->panels->groups);
    const void *packed = NULL;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &packed, err));
    *out = packed;
    return CVD_OK;
}

cvd_status cvd_panels_pack(cvd_cpu_layer *layer, const cvd_node *node, const cvd_panels *panels,
                           cvd_weight_pool *pool, cvd_error *err)
{
    const cvd_conv *conv = &layer->conv;
    const source_shape filters = {panels, conv->c / conv->groups, cvd_conv_taps(conv)};
    CVD_TRY(get_packed(pool, node->weights, &filters, &layer->weights, err));
    return get_packed(pool, node->bias, &(source_shape){panels, 1, 1}, &layer->bias, err);
}

cvd_status cvd_panels_pack_matrix(const float *matrix, int64_t depth, const cvd_panels *panels,
                                  cvd_weight_pool *pool, const float **out, cvd_error *err)
{
    return get_packed(pool, matrix, &(source_shape){panels, depth, 1}, out, err);
}

/* Assumes a core with two FMA units of four cycles' latency, and two load ports. */
double cvd_panels_efficiency(const cvd_panels *panels, const cvd_kernels *kernels, int64_t rows)
{
    const int64_t vectors = panels->width / panels->lanes;
    const double tile_rows = (double)rows / (double)cvd_ceil_div(rows, kernels->tile_rows);
    const double products = tile_rows * (double)vectors, loads = tile_rows + (double)vectors + 1;
    return products / (fmax(products, 8) + loads / 4);
}

cvd_status cvd_panels_zeros(const cvd_cpu_layer *layer, const cvd_node *node, int64_t count,
                            cvd_weight_pool *pool, const float **out, cvd_error *err)
{
    const int64_t floats = cvd_max(count, layer->kernels->panel);
    return cvd_weight_pool_floats(pool, node->weights, 0, (size_t)floats, out, err);
}
