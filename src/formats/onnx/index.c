#include "formats/onnx/index.h"

#include "formats/layer_list/layer_list.h"

#include <stdlib.h>
#include <string.h>

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for the graph's names");
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const cvd_onnx_name *)a)->name, ((const cvd_onnx_name *)b)->name);
}

static int by_name_and_origin(const void *a, const void *b)
{
    const int order = by_name(a, b);
    return order
               ? order
               : (int)((const cvd_onnx_name *)a)->origin - (int)((const cvd_onnx_name *)b)->origin;
}

const cvd_onnx_name *cvd_onnx_index_find(const cvd_onnx_index *index, const char *name)
{
    const cvd_onnx_name key = {.name = cvd_onnx_text(name)};
    return bsearch(&key, index->names, index->name_count, sizeof key, by_name);
}

/* `scratch` has room for a name per node. */
static bool node_names_usable(const Onnx__Graph *graph, cvd_onnx_name *scratch)
{
    cvd_error ignored;
    for (size_t i = 0; i < graph->n_node; i++) {
        scratch[i].name = cvd_onnx_text(graph->node[i]->name);
        if (cvd_check_name(scratch[i].name, &ignored))
            return false;
    }
    qsort(scratch, graph->n_node, sizeof *scratch, by_name);
    for (size_t i = 1; i < graph->n_node; i++)
        if (by_name(&scratch[i - 1], &scratch[i]) == 0)
            return false;
    return true;
}

static cvd_status list_names(cvd_onnx_index *index, const Onnx__Graph *graph, cvd_error *err)
{
    size_t room = graph->n_initializer + graph->n_input + graph->n_node + 1, count = 0;
    for (size_t i = 0; i < graph->n_node; i++)
        room += graph->node[i]->n_output;
    cvd_onnx_name *names = index->names = calloc(room, sizeof *names);
    if (!names)
        return out_of_memory(err);
    index->node_names_usable = node_names_usable(graph, names);
    for (size_t i = 0; i < graph->n_initializer; i++)
        names[count++] =
            (cvd_onnx_name){cvd_onnx_text(graph->initializer[i]->name), CVD_FROM_INITIALIZER, i};
    for (size_t i = 0; i < graph->n_input; i++)
        names[count++] = (cvd_onnx_name){cvd_onnx_text(graph->input[i]->name), CVD_FROM_INPUT, i};
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            if (graph->node[i]->output[j][0])
                names[count++] = (cvd_onnx_name){graph->node[i]->output[j], CVD_FROM_NODE, i};
    qsort(names, count, sizeof *names, by_name_and_origin);

    for (size_t i = 0; i < count; i++) {
        const cvd_onnx_name *last = index->name_count ? &names[index->name_count - 1] : NULL;
        if (!last || by_name(last, &names[i]) != 0)
            names[index->name_count++] = names[i];
        else if (last->origin != CVD_FROM_INITIALIZER || names[i].origin != CVD_FROM_INPUT)
            return cvd_fail(err, CVD_EINVAL, "two tensors are named \"%.200s\"", last->name);
    }
    return CVD_OK;
}

typedef enum { UNUSED, USED, OPEN, PLACED } node_state;

/* A depth-first search with a stack of its own, since a chain may be as long as the file. */
typedef struct {
    cvd_onnx_index *index;
    const Onnx__Graph *graph;
    node_state *states;
    size_t *inputs_seen, *stack, depth;
} search;

/* Puts the node behind a name on the stack, if it is in this state. */
static cvd_status visit(search *s, const char *name, node_state from, cvd_error *err)
{
    const cvd_onnx_name *found = cvd_onnx_index_find(s->index, name);
    if (!found)
        return cvd_fail(err, CVD_EINVAL, "tensor \"%.200s\" is read, but nothing makes it",
                        cvd_onnx_text(name));
    if (found->origin != CVD_FROM_NODE)
        return CVD_OK;
    if (s->states[found->position] == OPEN)
        return cvd_fail(err, CVD_EINVAL, "tensor \"%.200s\" depends on itself", name);
    if (s->states[found->position] == from) {
        s->states[found->position] = from == UNUSED ? USED : OPEN;
        s->stack[s->depth++] = found->position;
    }
    return CVD_OK;
}

static cvd_status mark_used(search *s, cvd_error *err)
{
    for (size_t i = 0; i < s->graph->n_output; i++)
        CVD_TRY(visit(s, s->graph->output[i]->name, UNUSED, err));
    while (s->depth > 0) {
        const Onnx__Node *node = s->graph->node[s->stack[--s->depth]];
        for (size_t i = 0; i < node->n_input; i++)
            if (node->input[i][0])
                CVD_TRY(visit(s, node->input[i], UNUSED, err));
    }
    return CVD_OK;
}

/* The file's own order is kept wherever it is a valid one. */
static cvd_status place_used(search *s, cvd_error *err)
{
    for (size_t first = 0; first < s->graph->n_node; first++) {
        if (s->states[first] != USED)
            continue;
        s->states[first] = OPEN;
        s->stack[s->depth++] = first;
        while (s->depth > 0) {
            const size_t top = s->stack[s->depth - 1];
            const Onnx__Node *node = s->graph->node[top];
            if (s->inputs_seen[top] == node->n_input) {
                s->states[top] = PLACED;
                s->index->order[s->index->order_count++] = s->stack[--s->depth];
                continue;
            }
            const char *input = node->input[s->inputs_seen[top]++];
            if (input[0])
                CVD_TRY(visit(s, input, USED, err));
        }
    }
    return CVD_OK;
}

cvd_status cvd_onnx_index_make(cvd_onnx_index *index, const Onnx__Graph *graph, cvd_error *err)
{
    CVD_TRY(list_names(index, graph, err));
    const size_t room = graph->n_node + 1;
    search s = {.index = index,
                .graph = graph,
                .states = calloc(room, sizeof *s.states),
                .inputs_seen = calloc(room, sizeof *s.inputs_seen),
                .stack = calloc(room, sizeof *s.stack)};
    index->order = calloc(room, sizeof *index->order);
    cvd_status status = s.states && s.inputs_seen && s.stack && index->order ? mark_used(&s, err)
                                                                             : out_of_memory(err);
    if (status == CVD_OK)
        status = place_used(&s, err);
    free(s.states);
    free(s.inputs_seen);
    free(s.stack);
    return status;
}

void cvd_onnx_index_free(cvd_onnx_index *index)
{
    free(index->names);
    free(index->order);
    *index = (cvd_onnx_index){0};
}
