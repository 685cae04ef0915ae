/* winograd_filters.h: Winograd's filter transform. */
#pragma once

#include "cpu/conv/panels.h"

static inline int cvd_tile_points(cvd_tile_shape shape)
{
    return (cvd_tile_height(shape) + 2) * (cvd_tile_width(shape) + 2);
}

/* Packs the layer's weights as panels with a depth of [point][C], transformed in double. */
cvd_status cvd_winograd_pack(cvd_cpu_layer *layer, const cvd_node *node, cvd_tile_shape shape,
                             const cvd_panels *panels, cvd_weight_pool *pool, cvd_error *err);
