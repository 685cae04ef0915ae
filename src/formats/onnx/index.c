#include "formats/onnx/index.h"

#include "base/text.h"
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

/* A node with this many names and attributes takes about as long to walk as two plain ones. */
enum { PARTS_PER_NODE = 16 };

/* A depth-first search with a stack of its own, since a chain may be as long as the file. */
typedef struct {
    cvd_onnx_index *index;
    cvd_onnx_file *file;
    const Onnx__Graph *graph;
    int nesting;
    cvd_text *outer_names; /* for a subgraph: gets those that it reads from outside, NUL-ended */
    cvd_text *captured;    /* for each node, the outer names of its subgraphs */
    node_state *states;
    size_t *reads_seen, *stack, depth;
} search;

/* Puts the node behind a name on the stack, if it is in this state. */
static cvd_status visit(search *s, const char *name, node_state from, cvd_error *err)
{
    name = cvd_onnx_text(name);
    const cvd_onnx_name *found = cvd_onnx_index_find(s->index, name);
    if (!found && !s->outer_names)
        return cvd_fail(err, CVD_EINVAL, "tensor \"%.200s\" is read, but nothing makes it", name);
    if (!found && from == UNUSED)
        cvd_text_append(s->outer_names, name, strlen(name) + 1);
    if (found)
        s->index->names[found - s->index->names].is_read = true;
    if (!found || found->origin != CVD_FROM_NODE)
        return CVD_OK;
    if (s->states[found->position] == OPEN)
        return cvd_fail(err, CVD_EINVAL, "tensor \"%.200s\" depends on itself", name);
    if (s->states[found->position] == from) {
        s->states[found->position] = from == UNUSED ? USED : OPEN;
        s->stack[s->depth++] = found->position;
    }
    return CVD_OK;
}

/* Steps through the names that a node reads, with a cursor that starts at 0. NULL at the end. */
static const char *next_read(const search *s, size_t position, size_t *cursor)
{
    const Onnx__Node *node = s->graph->node[position];
    while (*cursor < node->n_input)
        if (node->input[(*cursor)++][0])
            return node->input[*cursor - 1];
    if (*cursor - node->n_input == s->captured[position].length)
        return NULL;
    const char *name = s->captured[position].data + (*cursor - node->n_input);
    *cursor += strlen(name) + 1;
    return name;
}

static cvd_status index_graph(search s, cvd_error *err);

static cvd_status index_subgraphs(search *s, size_t position, cvd_error *err)
{
    const Onnx__Node *node = s->graph->node[position];
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->has_g)
            continue;
        if (s->nesting == CVD_ONNX_MAX_DEPTH)
            return cvd_fail(err, CVD_EINVAL, "its subgraphs are nested more than %d deep",
                            CVD_ONNX_MAX_DEPTH);
        cvd_onnx_subgraph *subgraph = calloc(1, sizeof *subgraph);
        if (!subgraph)
            return out_of_memory(err);
        subgraph->next = s->index->subgraphs[position];
        subgraph->attribute = cvd_onnx_text(node->attribute[i]->name);
        s->index->subgraphs[position] = subgraph;
        CVD_TRY(cvd_onnx_parse_subgraph(s->file, node->attribute[i], &subgraph->graph, err));
        CVD_TRY(index_graph((search){.index = &subgraph->index,
                                     .file = s->file,
                                     .graph = subgraph->graph,
                                     .nesting = s->nesting + 1,
                                     .outer_names = &s->captured[position]},
                            err));
    }
    return s->captured[position].failed ? out_of_memory(err) : CVD_OK;
}

static cvd_status mark_used(search *s, cvd_error *err)
{
    size_t parts = s->index->name_count + s->graph->n_output;
    for (size_t i = 0; i < s->graph->n_output; i++)
        CVD_TRY(visit(s, s->graph->output[i]->name, UNUSED, err));
    while (s->depth > 0) {
        const size_t position = s->stack[--s->depth];
        const Onnx__Node *node = s->graph->node[position];
        parts += PARTS_PER_NODE + node->n_input + node->n_output + node->n_attribute;
        CVD_TRY(index_subgraphs(s, position, err));
        size_t cursor = 0;
        for (const char *name; (name = next_read(s, position, &cursor));)
            CVD_TRY(visit(s, name, UNUSED, err));
    }
    s->index->size = parts / PARTS_PER_NODE + 1;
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
            const char *name = next_read(s, top, &s->reads_seen[top]);
            if (name) {
                CVD_TRY(visit(s, name, USED, err));
                continue;
            }
            s->states[top] = PLACED;
            s->index->order[s->index->order_count++] = s->stack[--s->depth];
        }
    }
    return CVD_OK;
}

static cvd_status index_graph(search s, cvd_error *err)
{
    cvd_onnx_index *index = s.index;
    CVD_TRY(list_names(index, s.graph, err));
    const size_t room = s.graph->n_node + 1;
    s.captured = calloc(room, sizeof *s.captured);
    s.states = calloc(room, sizeof *s.states);
    s.reads_seen = calloc(room, sizeof *s.reads_seen);
    s.stack = calloc(room, sizeof *s.stack);
    index->order = calloc(room, sizeof *index->order);
    index->subgraphs = calloc(room, sizeof(cvd_onnx_subgraph *));
    index->node_count = index->subgraphs ? s.graph->n_node : 0;
    cvd_status status =
        s.captured && s.states && s.reads_seen && s.stack && index->order && index->subgraphs
            ? mark_used(&s, err)
            : out_of_memory(err);
    if (status == CVD_OK)
        status = place_used(&s, err);
    for (size_t i = 0; s.captured && i < room; i++)
        cvd_text_free(&s.captured[i]);
    free(s.captured);
    free(s.states);
    free(s.reads_seen);
    free(s.stack);
    return status;
}

cvd_status cvd_onnx_index_make(cvd_onnx_index *index, cvd_onnx_file *file, const Onnx__Graph *graph,
                               cvd_error *err)
{
    return index_graph((search){.index = index, .file = file, .graph = graph}, err);
}

void cvd_onnx_index_free(cvd_onnx_index *index)
{
    for (size_t i = 0; i < index->node_count; i++) {
        while (index->subgraphs[i]) {
            cvd_onnx_subgraph *subgraph = index->subgraphs[i];
            index->subgraphs[i] = subgraph->next;
            cvd_onnx_index_free(&subgraph->index);
            if (subgraph->graph)
                onnx__graph__free_unpacked(subgraph->graph, NULL);
            free(subgraph);
        }
    }
    free(index->subgraphs);
    free(index->names);
    free(index->order);
    *index = (cvd_onnx_index){0};
}
