#include "cpu/conv/winograd_filters.h"

#include "backend/weights.h"

#include <string.h>

enum { TAPS = 3, MOST_POINTS = CVD_MAX_TILE_SIDE + 2, FILTERS = 4 /* at a time */ };

typedef double doubles __attribute__((vector_size(FILTERS * sizeof(double))));
typedef float floats __attribute__((vector_size(FILTERS * sizeof(float))));

typedef struct {
    int points;
    double matrix[MOST_POINTS][TAPS];
} axis;

static double point_at(int outputs, int index)
{
    return index == 0 ? 0 : cvd_tile_point(outputs, (index - 1) / 2) * (index % 2 ? 1.0 : -1.0);
}

/* A filter's value at each point, over the product of that point's distances from the others. */
static axis make_axis(int outputs)
{
    axis made = {.points = outputs + 2};
    for (int i = 0; i <= outputs; i++) {
        const double point = point_at(outputs, i);
        double distances = 1;
        for (int other = 0; other <= outputs; other++)
            distances *= other == i ? 1 : point - point_at(outputs, other);
        made.matrix[i][0] = 1 / distances;
        made.matrix[i][1] = point / distances;
        made.matrix[i][2] = point * point / distances;
    }
    made.matrix[outputs + 1][TAPS - 1] = 1;
    return made;
}

typedef struct {
    const cvd_panels *panels;
    int64_t channels, planes, terms;
    axis down, across;
} arrangement;

/* One channel of `count` neighbouring filters. */
static void transform(const arrangement *a, const float *from, int64_t count, float *to,
                      int64_t point_stride)
{
    doubles g[TAPS * TAPS] = {0};
    for (int64_t k = 0; k < count; k++)
        for (int tap = 0; tap < TAPS * TAPS; tap++)
            g[tap][k] = from[k * a->channels * a->planes * TAPS * TAPS + tap];
    for (int i = 0; i < a->down.points; i++) {
        const double *u = a->down.matrix[i];
        const doubles left = u[0] * g[0] + u[1] * g[3] + u[2] * g[6];
        const doubles middle = u[0] * g[1] + u[1] * g[4] + u[2] * g[7];
        const doubles right = u[0] * g[2] + u[1] * g[5] + u[2] * g[8];
        for (int j = 0; j < a->across.points; j++, to += point_stride) {
            const double *v = a->across.matrix[j];
            const floats rounded =
                __builtin_convertvector(v[0] * left + v[1] * middle + v[2] * right, floats);
            memcpy(to, &rounded, sizeof rounded);
        }
    }
}

/* The points lie a power of two apart and would evict each other, so a channel is gathered first.
 */
static void pack(void *packed, const float *source, const void *context)
{
    const arrangement *a = context;
    const int64_t points = (int64_t)a->down.points * a->across.points;
    const int64_t slices = a->channels * a->planes; /* of 3x3 weights, in a filter */
    for (int64_t index = 0; index < cvd_panels_count(a->panels); index++) {
        const cvd_panel panel = cvd_panel_at(a->panels, index);
        float *to = (float *)packed + panel.start * points * a->terms;
        float channel[CVD_MAX_TILE_POINTS][CVD_MAX_PANEL] = {0};
        for (int64_t slice = 0; slice < slices; slice++) {
            const int64_t term =
                slice % a->planes * cvd_round_up(a->channels, a->panels->lanes) + slice / a->planes;
            for (int64_t k = 0; k < panel.columns; k += FILTERS)
                transform(a, source + ((panel.first_filter + k) * slices + slice) * TAPS * TAPS,
                          cvd_min(FILTERS, panel.columns - k), &channel[0][k], CVD_MAX_PANEL);
            for (int64_t point = 0; point < points; point++)
                memcpy(to + (point * a->terms + term) * panel.width, channel[point],
                       (size_t)panel.width * sizeof *to);
        }
    }
}

cvd_status cvd_winograd_pack(cvd_cpu_layer *layer, const cvd_node *node, cvd_tile_shape shape,
                             const cvd_panels *panels, cvd_weight_pool *pool, cvd_error *err)
{
    const int height = cvd_tile_height(shape), width = cvd_tile_width(shape);
    const int64_t columns = cvd_panels_columns(panels);
    const arrangement a = {panels,
                           layer->conv.c,
                           cvd_conv_depth_taps(&layer->conv),
                           cvd_winograd_terms(&layer->conv, panels->lanes),
                           make_axis(height),
                           make_axis(width)};
    const cvd_packing packing = cvd_packing_make(
        node->weights, (size_t)(columns * cvd_tile_points(shape) * a.terms) * sizeof(float), pack,
        &a, "winograd %dx%d, panels of %d by %d", height, width, (int)panels->width,
        (int)panels->lanes);
    const void *packed = NULL;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &packed, err));
    layer->weights = packed;
    return cvd_weight_pool_floats(pool, node->bias, (size_t)layer->conv.k, (size_t)columns,
                                  &layer->bias, err);
}
