/* panels.h: a convolution's filters cut into the panels that the GEMM takes at a time. */
#pragma once

#include "base/arith.h"
#include "cpu/layer.h"

/* Each group's filters are padded with zeros to whole vectors, and its last panel may be narrower
 * than the rest. A panel holds [depth][its own width]. */
typedef struct {
    int64_t groups, filters; /* filters per group */
    int64_t lanes, width, per_group;
} cvd_panels;

/* As few as can be at no more than most_width, and about equally wide. */
cvd_panels cvd_panels_make(const cvd_conv *conv, int64_t lanes, int64_t most_width);

typedef struct {
    int64_t group, first_filter; /* the filter counts through all groups */
    int64_t columns, width;      /* without and with the padding */
    int64_t start;               /* it starts at start * depth in the packed weights */
} cvd_panel;

/* Panels count through all groups. */
static inline cvd_panel cvd_panel_at(const cvd_panels *panels, int64_t index)
{
    const int64_t group = index / panels->per_group;
    const int64_t first = index % panels->per_group * panels->width;
    const int64_t columns = cvd_min(panels->width, panels->filters - first);
    return (cvd_panel){.group = group,
                       .first_filter = group * panels->filters + first,
                       .columns = columns,
                       .width = cvd_round_up(columns, panels->lanes),
                       .start = group * cvd_round_up(panels->filters, panels->lanes) + first};
}

static inline int64_t cvd_panels_count(const cvd_panels *panels)
{
    return panels->groups * panels->per_group;
}

/* The filters of all groups with their padding. */
static inline int64_t cvd_panels_columns(const cvd_panels *panels)
{
    return panels->groups * cvd_round_up(panels->filters, panels->lanes);
}

/* Packs the layer's weights with a depth of [R][S][C / groups], and its bias with a depth of 1. */
cvd_status cvd_panels_pack(cvd_cpu_layer *layer, const cvd_node *node, const cvd_panels *panels,
                           cvd_weight_pool *pool, cvd_error *err);

/* Packs weights [filters of all groups][depth]. */
cvd_status cvd_panels_pack_matrix(const float *matrix, int64_t depth, const cvd_panels *panels,
                                  cvd_weight_pool *pool, const float **out, cvd_error *err);

/* The share of the peak rate that a GEMM of this many rows reaches, for the cost model. */
double cvd_panels_efficiency(const cvd_panels *panels, const cvd_kernels *kernels, int64_t rows);

/* Zeros that stand for a pixel of padding, or for a panel's bias. */
cvd_status cvd_panels_zeros(const cvd_cpu_layer *layer, const cvd_node *node, int64_t count,
                            cvd_weight_pool *pool, const float **out, cvd_error *err);
