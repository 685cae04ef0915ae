/* Einsum, as transposes, sums and products of matrices. Operands are taken from left to right. */
#include "formats/onnx/node.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

/* A label is a letter, or a number below CVD_MAX_RANK for one of the axes under an ellipsis. */
enum { LABELS = 128, MOST_OPERANDS = 64 };

typedef struct {
    int count;
    char of[2 * CVD_MAX_RANK];
} labels;

typedef struct {
    cvd_array *array;
    labels axes;
} term;

static int find(const labels *list, char label)
{
    const char *at = memchr(list->of, label, (size_t)list->count);
    return at ? (int)(at - list->of) : -1;
}

static void append(labels *list, const labels *more)
{
    memcpy(list->of + list->count, more->of, (size_t)more->count);
    list->count += more->count;
}

/* Reads up to a comma, an arrow or the end. An ellipsis fills the labels up to `rank`, or if that
 * is negative stands for `spare` axes. False if the text is not a list of labels. */
static bool parse(const char **text, int rank, int spare, labels *out)
{
    int dots = -1;
    *out = (labels){0};
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        if (strncmp(*text, "...", 3) == 0 && dots < 0) {
            dots = out->count;
            *text += 2;
        } else if (isascii(**text) && isalpha(**text) && out->count < CVD_MAX_RANK) {
            out->of[out->count++] = **text;
        } else if (**text != ' ') {
            return false;
        }
    }
    const int added = dots < 0 ? 0 : rank < 0 ? spare : rank - out->count;
    if (added > 0) {
        memmove(out->of + dots + added, out->of + dots, (size_t)(out->count - dots));
        for (int i = 0; i < added; i++)
            out->of[dots + i] = (char)(added - 1 - i);
        out->count += added;
    }
    return rank < 0 ? out->count <= CVD_MAX_RANK : out->count == rank;
}

/* Without an arrow the result has the ellipsis, and then the letters that occur once. */
static bool parse_result(const char *text, const int uses[LABELS], labels *out)
{
    int spare = 0;
    while (spare < CVD_MAX_RANK && uses[spare] > 0)
        spare++;
    if (*text) {
        bool valid =
            strncmp(text, "->", 2) == 0 && (text += 2, parse(&text, -1, spare, out)) && !*text;
        for (int i = 0; valid && i < out->count; i++)
            valid = uses[(int)out->of[i]] > 0 && find(out, out->of[i]) == i;
        return valid;
    }
    *out = (labels){0};
    while (spare > 0)
        out->of[out->count++] = (char)--spare;
    for (int label = 'A'; label < LABELS && out->count <= CVD_MAX_RANK; label++)
        if (uses[label] == 1)
            out->of[out->count++] = (char)label;
    return out->count <= CVD_MAX_RANK;
}

static void drop_axis(cvd_builder *b, term *t, int axis)
{
    assert(axis >= 0 && axis < CVD_MAX_RANK);
    t->array = cvd_build_squeeze(b, t->array, 1U << axis);
    memmove(t->axes.of + axis, t->axes.of + axis + 1, (size_t)(--t->axes.count - axis));
}

/* A label that an operand has twice walks its diagonal. */
static void take_diagonals(cvd_builder *b, term *t)
{
    for (int axis = t->axes.count - 1; t->array && axis > 0; axis--) {
        const int first = find(&t->axes, t->axes.of[axis]);
        if (first == axis)
            continue;
        t->array = cvd_build_diagonal(b, t->array, first, axis);
        drop_axis(b, t, axis);
    }
}

/* Sums over the axes whose labels are needed by nothing later, and that `other` lacks or would only
 * broadcast along. */
static void sum_lone_axes(cvd_builder *b, term *t, const term *other, const int uses[LABELS])
{
    assert(t->axes.count >= 0 && t->axes.count <= CVD_MAX_RANK);
    unsigned axes = 0;
    bool adds = false;
    for (int axis = 0; t->array && axis < t->axes.count; axis++) {
        const int twin = other && other->array ? find(&other->axes, t->axes.of[axis]) : -1;
        if (uses[(int)t->axes.of[axis]] > 0 ||
            (twin >= 0 &&
             (other->array->shape.dims[twin] != 1 || cvd_is_batch_axis(other->array, twin))))
            continue;
        axes |= 1U << axis;
        adds |= t->array->shape.dims[axis] != 1 || cvd_is_batch_axis(t->array, axis);
    }
    t->array = adds ? cvd_build_reduce(b, CVD_FOLD_SUM, t->array, axes) : t->array;
    for (int axis = t->axes.count - 1; axis >= 0; axis--)
        if (cvd_axis_in(axes, axis))
            drop_axis(b, t, axis);
}

/* The term with its axes in this order. Those that it lacks get size 1. */
static cvd_array *arrange(cvd_builder *b, term t, const labels *order)
{
    int axes[CVD_MAX_RANK] = {0};
    for (int i = 0; t.array && i < order->count; i++) {
        if (find(&t.axes, order->of[i]) < 0) {
            t.array = cvd_build_unsqueeze(b, t.array, t.axes.count);
            t.axes.of[t.axes.count++] = order->of[i];
        }
        if (t.array)
            axes[i] = find(&t.axes, order->of[i]);
    }
    return cvd_build_transpose(b, t.array, axes);
}

/* The last axes of x, from `first` on, become one. */
static cvd_array *merge_from(cvd_builder *b, cvd_array *x, int first)
{
    if (!x || !cvd_builder_keeps_rows(b, x, ~0U << first))
        return NULL;
    cvd_shape shape = x->shape;
    for (; shape.rank > first + 1; shape.rank--)
        shape.dims[first] *= shape.dims[shape.rank - 1];
    return cvd_build_reshape(b, x, &shape, x->batch);
}

/* The labels of two operands: those that both keep, those of each alone, and those that are summed.
 */
typedef struct {
    labels shared, own[2], summed;
} pairing;

static pairing pair_up(const term terms[2], const int uses[LABELS])
{
    pairing p = {0};
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < terms[side].axes.count; axis++) {
            const char label = terms[side].axes.of[axis];
            labels *list = find(&terms[!side].axes, label) < 0 ? &p.own[side]
                           : side                              ? NULL
                           : uses[(int)label] > 0              ? &p.shared
                                                               : &p.summed;
            if (list)
                list->of[list->count++] = label;
        }
    }
    return p;
}

/* The last of each operand's own axes gives the rows or the columns. Its others are broadcast, and
 * so need no copy. A constant goes second, where a plain matrix makes a convolution. */
static term contract(cvd_builder *b, term x, term y, const int uses[LABELS])
{
    const bool swaps = cvd_array_is_constant(x.array);
    const term terms[2] = {swaps ? y : x, swaps ? x : y};
    const pairing p = pair_up(terms, uses);
    labels stack = p.shared;
    char lines[2];
    for (int side = 0; side < 2; side++) {
        labels own = p.own[side];
        lines[side] = (char)(own.count > 0 ? own.of[--own.count] : LABELS - 1 - side);
        append(&stack, &own);
    }
    if (stack.count + 1 + cvd_max(p.summed.count, 1) > CVD_MAX_RANK)
        return (term){.array = cvd_build_fail(b, "it needs more than %d axes", CVD_MAX_RANK)};
    cvd_array *factors[2];
    for (int side = 0; side < 2; side++) {
        labels order = side && p.shared.count == 0 && p.own[1].count <= 1 ? (labels){0} : stack;
        order.of[order.count++] = lines[side];
        const int first = order.count;
        append(&order, p.summed.count > 0 ? &p.summed : &(labels){1, {LABELS - 3}});
        factors[side] = merge_from(b, arrange(b, terms[side], &order), first);
        if (side)
            factors[side] = cvd_build_move_axis(b, factors[side], first, first - 1);
    }
    term product = {cvd_build_matmul(b, factors[0], factors[1]), stack};
    append(&product.axes, &(labels){2, {lines[0], lines[1]}});
    for (int side = 1; side >= 0; side--)
        if (p.own[side].count == 0)
            drop_axis(b, &product, stack.count + side);
    return product;
}

static cvd_array *lower_einsum(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const Onnx__Attribute *attribute = cvd_onnx_attribute(node, "equation");
    const char *equation = attribute ? cvd_onnx_text(attribute->s) : "", *text = equation;
    if (node->input_count > MOST_OPERANDS)
        return cvd_build_fail(b, "it has more than %d inputs", MOST_OPERANDS);
    term terms[MOST_OPERANDS] = {0};
    int uses[LABELS] = {0}; /* by the operands that are still to come, and by the result */
    bool valid = true;
    for (int i = 0; valid && i < node->input_count; i++) {
        terms[i].array = node->inputs[i];
        valid = (i == 0 || *text++ == ',') &&
                parse(&text, node->inputs[i]->shape.rank, 0, &terms[i].axes);
        for (int axis = 0; valid && axis < terms[i].axes.count; axis++)
            uses[(int)terms[i].axes.of[axis]]++;
    }
    labels result;
    if (!valid || !parse_result(text, uses, &result))
        return cvd_build_fail(b, "the equation \"%.100s\" does not suit its inputs", equation);
    for (int axis = 0; axis < result.count; axis++)
        uses[(int)result.of[axis]]++;

    term all = {0};
    for (int i = 0; i < node->input_count; i++) {
        term *next = &terms[i];
        for (int axis = 0; axis < next->axes.count; axis++)
            uses[(int)next->axes.of[axis]]--;
        take_diagonals(b, next);
        sum_lone_axes(b, &all, next, uses);
        sum_lone_axes(b, next, &all, uses);
        sum_lone_axes(b, &all, next, uses);
        if (b->failed || !next->array)
            return NULL;
        all = all.array ? contract(b, all, *next, uses) : *next;
    }
    return arrange(b, all, &result);
}

const cvd_onnx_operator cvd_onnx_einsum[] = {
    {"Einsum", lower_einsum, CVD_ALL_INPUTS, "equation", 0},
    {0},
};
