#include "planner/groups.h"

#include "graph/placement.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_offers offers;
    const cvd_graph *graph;
    cvd_group_list *list;
    int first; /* of the groups that end at the layer in hand */
    bool failed;
} collector;

bool cvd_group_holds(const cvd_group *group, int layer)
{
    for (int i = 0; i < group->layer_count; i++)
        if (group->layers[i] == layer)
            return true;
    return false;
}

static bool contains(const cvd_group *whole, const cvd_group *part)
{
    for (int i = 0; i < part->layer_count; i++)
        if (!cvd_group_holds(whole, part->layers[i]))
            return false;
    return true;
}

/* A group goes before those that contain it, so a repeated offer meets its twin first. */
static void collect(cvd_offers *offers, const cvd_group *group)
{
    collector *c = (collector *)offers;
    cvd_group_list *list = c->list;
    for (int i = 0; i < group->layer_count; i++)
        if (cvd_layer_is_view(c->graph, group->layers[i]))
            return;
    int place = c->first;
    while (place < list->count && !contains(&list->items[place], group))
        place++;
    if (place < list->count && list->items[place].layer_count == group->layer_count)
        return;
    if (list->count == list->capacity) {
        cvd_group *grown = reallocarray(list->items, 2 * (size_t)list->count + 1, sizeof *grown);
        c->failed |= !grown;
        if (!grown)
            return;
        *list = (cvd_group_list){grown, list->count, 2 * list->count + 1};
    }
    memmove(&list->items[place + 1], &list->items[place],
            (size_t)(list->count++ - place) * sizeof *group);
    list->items[place] = *group;
}

cvd_status cvd_groups_ending_at(cvd_group_list *list, const cvd_backend *backend,
                                const cvd_graph *graph, int layer, cvd_error *err)
{
    collector c = {{collect}, graph, list, list->count, false};
    cvd_backend_offer(backend, graph, layer, &c.offers);
    return c.failed ? cvd_fail(err, CVD_ENOMEM, "list steps: out of host memory") : CVD_OK;
}

cvd_status cvd_groups_list(cvd_group_list *out, const cvd_backend *backend, const cvd_graph *graph,
                           cvd_error *err)
{
    const int count = graph->layer_count;
    *out = (cvd_group_list){calloc((size_t)count + 1, sizeof *out->items), 0, count + 1};
    if (!out->items)
        return cvd_fail(err, CVD_ENOMEM, "list steps: out of host memory");
    for (int layer = 0; layer < count; layer++)
        if (!cvd_layer_is_view(graph, layer))
            out->items[out->count++] = (cvd_group){{layer}, 1};
    for (int layer = 0; layer < count; layer++)
        CVD_TRY(cvd_groups_ending_at(out, backend, graph, layer, err));
    return CVD_OK;
}

void cvd_layers_name(const cvd_graph *graph, const int *layers, int count, cvd_text *out)
{
    for (int i = 0; i < count; i++)
        cvd_text_printf(out, "%s%s", i ? "+" : "", graph->layers[layers[i]].name);
}
