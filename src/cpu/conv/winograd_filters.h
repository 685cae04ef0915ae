/* winograd_filters.h: Winograd's filter transform. */
#pragma once

#include "cpu/conv/panels.h"

static inline int cvd_tile_points(cvd_tile_shape shape)
{
    return (cvd_tile_height(shape) + 2) * (cvd_tile_width(shape) + 2);
}

/* The terms of one point's product. A filter with a depth has channels for each of its planes, and
 * each plane's start on a whole vector. */
static inline int64_t cvd_winograd_terms(const cvd_conv *conv, int64_t lanes)
{
    return (cvd_conv_depth_taps(conv) - 1) * cvd_round_up(conv->c, lanes) + conv->c;
}

/* Packs the layer's weights as panels with a depth of [point][term], transformed in double. */
cvd_status cvd_winograd_pack(cvd_cpu_layer *layer, const cvd_node *node, cvd_tile_shape shape,
                             const cvd_panels *panels, cvd_weight_pool *pool, cvd_error *err);
