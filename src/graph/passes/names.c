#include "graph/passes/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    int layer; /* CVD_NO_LAYER for an input */
} holder;

static int by_name_and_place(const void *left, const void *right)
{
    const holder *a = left, *b = right;
    const int order = strcmp(a->name, b->name);
    return order ? order : a->layer - b->layer;
}

/* Gives the number of layers renamed, or -1 without memory. */
static int rename_repeats(cvd_graph *graph, holder *holders)
{
    int count = 0, renamed = 0;
    for (int i = 0; i < graph->input_count; i++)
        holders[count++] = (holder){graph->inputs[i].name, CVD_NO_LAYER};
    for (int i = 0; i < graph->layer_count; i++)
        holders[count++] = (holder){graph->layers[i].name, i};
    qsort(holders, (size_t)count, sizeof *holders, by_name_and_place);
    for (int i = count - 1; i > 0; i--) { /* backwards, as a renamed holder's name is freed */
        if (strcmp(holders[i].name, holders[i - 1].name) != 0)
            continue;
        cvd_layer *layer = &graph->layers[holders[i].layer];
        char *name;
        if (asprintf(&name, "%s@%d", layer->name, holders[i].layer) < 0)
            return -1;
        free(layer->name);
        layer->name = name;
        renamed++;
    }
    return renamed;
}

cvd_status cvd_graph_separate_names(cvd_graph *graph, cvd_error *err)
{
    holder *holders =
        calloc((size_t)(graph->input_count + graph->layer_count) + 1, sizeof *holders);
    int renamed = holders ? 1 : -1;
    while (renamed > 0) /* a new name may be taken too */
        renamed = rename_repeats(graph, holders);
    free(holders);
    return renamed < 0 ? cvd_fail(err, CVD_ENOMEM, "out of memory for the layers' names") : CVD_OK;
}
