/* A graph's inputs and outputs, and the hidden outputs that carry counts and run-time checks. */
#include "graph/build/internal.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct cvd_hidden {
    struct cvd_hidden *next;
    cvd_array *value; /* one element of one row */
    int counts;       /* the index of an output, or CHECK */
    char message[];
};

enum { CHECK = -1, MESSAGE_BYTES = 400 };

static bool succeeds(cvd_builder *b, cvd_status status)
{
    b->failed |= status != CVD_OK;
    return !b->failed;
}

/* Requests and replies are row-major, which a backend converts to and from these two places. */
static cvd_place port_place(const cvd_builder *b, const cvd_array *like)
{
    return cvd_place_by_axis(b, like, like->shape.rank > 2 ? 1 : CVD_FLAT);
}

cvd_array *cvd_build_input(cvd_builder *b, const char *name, const cvd_shape *shape, cvd_type type)
{
    cvd_array like = {.shape = *shape,
                      .batch.inner = b->graph->batched,
                      .type = cvd_type_is_integer(type) ? type : CVD_TYPE_FLOAT};
    if (cvd_array_is_batched(&like))
        like.shape.dims[0] = 1;
    if (!cvd_builder_admits(b, &like.shape))
        return NULL;
    const bool empty = cvd_array_count(&like) == 0;
    const cvd_place place = port_place(b, empty ? &(cvd_array){0} : &like);
    int tensor;
    if (!succeeds(b, cvd_graph_add_input(b->graph, name, &place.tensor, &tensor, &b->error)))
        return NULL;
    b->graph->tensors[tensor].storage = cvd_type_storage(type);
    cvd_port *port = &b->graph->inputs[b->graph->input_count - 1];
    port->shape = *shape;
    port->type = type;
    if (cvd_type_is_integer(type))
        port->preprocessing.scale = 1;
    else if (!empty)
        port->preprocessing.range = CVD_RANGE_UNKNOWN;
    for (int64_t c = 0; cvd_type_is_integer(type) && c < place.tensor.dims[1]; c++)
        port->pixel_gain[c] = 1;
    cvd_array *input = empty ? cvd_build_blank(b, &like) : cvd_build_clone(b, &place.array);
    if (input && !empty)
        input->tensor = tensor;
    return input;
}

/* x, or a copy of it, filling a tensor that egress gives in row-major order. */
static cvd_array *store_for_egress(cvd_builder *b, cvd_array *x)
{
    if (cvd_array_count(x) == 0)
        return cvd_build_on_device(b, cvd_build_scalar(b, 0));
    const cvd_place flat = cvd_place_by_axis(b, x, CVD_FLAT), usual = port_place(b, x);
    const cvd_place planes = x->shape.rank > 1 ? cvd_place_by_axis(b, x, 1) : flat;
    if (cvd_builder_producer(b, x) &&
        (cvd_array_is_at(b, x, &flat) || cvd_array_is_at(b, x, &planes)))
        return x;
    return cvd_build_copy(b, x, x->shape.rank == 4 ? &usual : &flat);
}

static cvd_port *last_output(const cvd_builder *b)
{
    return &b->graph->outputs[b->graph->output_count - 1];
}

cvd_array *cvd_build_output(cvd_builder *b, const char *name, cvd_array *x)
{
    if (!x || b->failed)
        return NULL;
    if (b->graph->batched && !(cvd_is_batch_axis(x, 0) && x->shape.dims[0] == 1))
        return cvd_build_fail_batch(b);
    cvd_array *stored = store_for_egress(b, x);
    if (!stored || !succeeds(b, cvd_graph_add_output(b->graph, name, stored->tensor, &b->error)))
        return NULL;
    cvd_port *port = last_output(b);
    port->shape = x->shape;
    port->type = x->type;
    if (b->graph->batched)
        port->shape.dims[0] = CVD_BATCH;
    return stored;
}

/* Each row has its own copy of every tensor, so all of an array's elements belong to one row. */
static cvd_array *as_one_row(cvd_builder *b, const cvd_array *x)
{
    cvd_array *row = cvd_build_clone(b, x);
    if (row)
        row->batch = CVD_NO_BATCH;
    return row;
}

static void keep_hidden(cvd_builder *b, cvd_array *value, int counts, const char *message)
{
    value = cvd_build_reshape(b, value, &(cvd_shape){2, {1, 1}}, CVD_NO_BATCH);
    const size_t bytes = strlen(message) + 1;
    struct cvd_hidden *hidden = value ? cvd_builder_alloc(b, 1, sizeof *hidden + bytes) : NULL;
    if (!hidden)
        return;
    *hidden = (struct cvd_hidden){.next = b->hidden, .value = value, .counts = counts};
    memcpy(hidden->message, message, bytes);
    b->hidden = hidden;
}

cvd_array *cvd_build_counted_output(cvd_builder *b, const char *name, cvd_array *x, int axis,
                                    cvd_array *count)
{
    if (!x || !count || !cvd_builder_keeps_rows(b, x, 1U << axis))
        return NULL;
    cvd_array *stored = cvd_build_output(b, name, x);
    if (!stored)
        return NULL;
    last_output(b)->counted_axis = axis;
    keep_hidden(b, cvd_build_cast(b, as_one_row(b, count), CVD_TYPE_INT64),
                b->graph->output_count - 1, "");
    return b->failed ? NULL : stored;
}

void cvd_build_require(cvd_builder *b, cvd_array *truth, const char *format, ...)
{
    if (!truth || b->failed || cvd_array_count(truth) == 0)
        return;
    char cause[MESSAGE_BYTES], message[2 * MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cvd_array *all = cvd_build_cast(b, as_one_row(b, truth), CVD_TYPE_BOOL);
    if (all && cvd_array_count(all) > 1)
        all = cvd_build_reduce(b, CVD_FOLD_MIN, all, (1U << all->shape.rank) - 1);
    if (all && b->unused_if && !(cvd_array_is_constant(all) && cvd_array_at(all, 0).value != 0))
        all = cvd_build_binary(b, CVD_FN_MAX, all, b->unused_if);
    if (all && cvd_array_is_constant(all)) {
        if (cvd_array_at(all, 0).value == 0)
            (void)cvd_build_fail(b, "%s", cause);
        return;
    }
    snprintf(message, sizeof message, "node %.300s: %s", b->name, cause);
    for (char *at = message; (at = strchr(at, '\n'));)
        *at = ' ';
    keep_hidden(b, all, CHECK, message);
}

/* `row` is [1, n]. */
static bool add_hidden_output(cvd_builder *b, const char *name, const cvd_array *row)
{
    cvd_array *x = cvd_build_clone(b, row);
    if (x)
        x->batch.inner = b->graph->batched;
    return cvd_build_output(b, name, x) != NULL;
}

static void add_count(cvd_builder *b, const struct cvd_hidden *count)
{
    char name[32];
    snprintf(name, sizeof name, "#count%d", count->counts);
    if (add_hidden_output(b, name, count->value) &&
        !(b->graph->outputs[count->counts].counted_by = strdup(name)))
        (void)cvd_build_fail(b, "out of memory for the graph");
}

/* All checks share one output, which takes one transfer however many they are. */
static void add_checks(cvd_builder *b, int count)
{
    cvd_array **truths = cvd_builder_alloc(b, count, sizeof(cvd_array *));
    const char **messages = cvd_builder_alloc(b, count, sizeof(char *));
    if (!truths || !messages)
        return;
    int place = count;
    for (const struct cvd_hidden *hidden = b->hidden; hidden; hidden = hidden->next) {
        if (hidden->counts == CHECK) {
            truths[--place] = hidden->value;
            messages[place] = hidden->message;
        }
    }
    if (!add_hidden_output(b, "#checks", cvd_build_concat(b, truths, count, 1)))
        return;
    cvd_text lines = {0};
    for (int i = 0; i < count; i++)
        cvd_text_printf(&lines, "%s\n", messages[i]);
    last_output(b)->checks = lines.data;
    if (lines.failed)
        (void)cvd_build_fail(b, "out of memory for the graph");
}

void cvd_build_finish(cvd_builder *b)
{
    int checks = 0;
    for (const struct cvd_hidden *hidden = b->hidden; hidden; hidden = hidden->next) {
        if (hidden->counts == CHECK)
            checks++;
        else
            add_count(b, hidden);
    }
    if (checks > 0)
        add_checks(b, checks);
    b->hidden = NULL;
    if (!b->failed)
        succeeds(b, cvd_graph_link_outputs(b->graph, &b->error));
}
