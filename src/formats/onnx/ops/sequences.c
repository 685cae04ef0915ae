/* Sequences, whose lengths are known at load time. They add no layer. */
#include "formats/onnx/node.h"

#include <inttypes.h>

/* What a place in a list and a new view cost in memory, counted in constants. */
enum { CONSTANTS_PER_PLACE = 16, CONSTANTS_PER_VIEW = 1024 };

typedef struct {
    cvd_array handle; /* stands for it among a node's inputs and outputs */
    cvd_array **items;
    int count;
} sequence;

static bool spend(cvd_builder *b, int64_t constants)
{
    if (constants > b->constant_budget)
        (void)cvd_build_fail(b, "it lists more tensors than a file of this size may");
    else
        b->constant_budget -= constants;
    return !b->failed;
}

cvd_array **cvd_onnx_reserve(cvd_builder *b, int64_t count)
{
    return spend(b, count * CONSTANTS_PER_PLACE) ? cvd_builder_alloc(b, count, sizeof(cvd_array *))
                                                 : NULL;
}

static sequence *new_sequence(cvd_builder *b, int64_t count)
{
    cvd_array **items = cvd_onnx_reserve(b, count);
    sequence *made = items ? cvd_builder_alloc(b, 1, sizeof *made) : NULL;
    if (made)
        *made = (sequence){{.type = CVD_ONNX_SEQUENCE, .tensor = CVD_NO_TENSOR}, items, (int)count};
    return made;
}

static const sequence *sequence_of(const cvd_onnx_node *node)
{
    return (const sequence *)node->inputs[0];
}

/* A position that may count back from the end, and is at most `last`, which is also the default. */
static int position_of(const cvd_onnx_node *node, int input, int last)
{
    const int count = sequence_of(node)->count;
    const int64_t given = cvd_onnx_integer(node, cvd_onnx_get_list(node, input, NULL), 0, last);
    const int64_t position = given < 0 ? given + count : given;
    if (position < 0 || position > last)
        (void)cvd_build_fail(node->b, "position %" PRId64 " is outside a sequence of %d", given,
                             count);
    return node->b->failed ? 0 : (int)position;
}

static cvd_array *lower_construct(const cvd_onnx_node *node)
{
    sequence *made = new_sequence(node->b, node->input_count);
    for (int i = 0; made && i < made->count; i++)
        if (!(made->items[i] = node->inputs[i]))
            return cvd_build_fail(node->b, "its input %d is missing", i);
    return (cvd_array *)made;
}

static cvd_array *lower_at(const cvd_onnx_node *node)
{
    const int position = position_of(node, 1, sequence_of(node)->count - 1);
    return node->b->failed ? NULL : sequence_of(node)->items[position];
}

static cvd_array *lower_insert(const cvd_onnx_node *node)
{
    const sequence *from = sequence_of(node);
    const int position = position_of(node, 2, from->count);
    sequence *made = new_sequence(node->b, from->count + 1);
    for (int i = 0; made && i < made->count; i++)
        made->items[i] = i == position ? node->inputs[1] : from->items[i - (i > position)];
    return (cvd_array *)made;
}

static cvd_array *lower_erase(const cvd_onnx_node *node)
{
    const sequence *from = sequence_of(node);
    const int position = position_of(node, 1, from->count - 1);
    sequence *made = new_sequence(node->b, from->count - 1);
    for (int i = 0; made && i < made->count; i++)
        made->items[i] = from->items[i + (i >= position)];
    return (cvd_array *)made;
}

static cvd_array *lower_length(const cvd_onnx_node *node)
{
    return cvd_build_retype(node->b, cvd_build_scalar(node->b, sequence_of(node)->count),
                            CVD_TYPE_INT64);
}

/* The split is a list of sizes, or one size for all parts but the last. */
static cvd_array *lower_split(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x->shape.rank);
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 1, NULL);
    const bool listed = sizes.numbers && sizes.numbers->shape.rank > 0;
    const bool squeezes = !sizes.numbers && !cvd_onnx_int(node, "keepdims", 1);
    const int64_t extent = x->shape.dims[axis], each = cvd_onnx_integer(node, sizes, 0, 1);
    if (!listed && each < 1)
        return cvd_build_fail(b, "its parts have size %" PRId64, each);
    const int64_t count = listed ? sizes.count : cvd_ceil_div(extent, each);
    if (!cvd_builder_keeps_rows(b, x, 1U << axis) || !spend(b, count * CONSTANTS_PER_VIEW))
        return NULL;
    sequence *made = new_sequence(b, count);
    int64_t first = 0, done = 0;
    for (; made && done < count; done++) {
        const int64_t size =
            listed ? cvd_onnx_integer(node, sizes, done, 0) : cvd_min(each, extent - first);
        if (size < 0 || size > extent - first)
            break;
        cvd_array *part = cvd_build_slice(b, x, axis, first, size, 1);
        made->items[done] = squeezes ? cvd_build_squeeze(b, part, 1U << axis) : part;
        first += size;
    }
    if (done != count || first != extent)
        return cvd_build_fail(b, "its %" PRId64 " parts do not add up to axis %d of shape %s",
                              count, axis, cvd_shape_format(&x->shape).text);
    return (cvd_array *)made;
}

cvd_array *cvd_onnx_stack(cvd_builder *b, cvd_array *const *parts, int count, int axis)
{
    if (count == 0)
        return cvd_build_fail(b, "it has no tensors to join");
    cvd_array **slices =
        spend(b, (int64_t)count * CONSTANTS_PER_VIEW) ? cvd_onnx_reserve(b, count) : NULL;
    for (int i = 0; slices && i < count; i++) {
        if (cvd_onnx_is_sequence(parts[i]) || parts[i]->shape.rank < axis)
            return cvd_build_fail(b, "the values that it stacks are not tensors of one shape");
        slices[i] = cvd_build_unsqueeze(b, parts[i], axis);
    }
    return b->failed ? NULL : cvd_build_concat(b, slices, count, axis);
}

static cvd_array *lower_concat(const cvd_onnx_node *node)
{
    const sequence *from = sequence_of(node);
    const bool stacks = cvd_onnx_int(node, "new_axis", 0);
    if (from->count == 0)
        return cvd_build_fail(node->b, "it has no tensors to join");
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), from->items[0]->shape.rank + stacks);
    if (stacks)
        return cvd_onnx_stack(node->b, from->items, from->count, axis);
    return spend(node->b, (int64_t)from->count * CONSTANTS_PER_VIEW)
               ? cvd_build_concat(node->b, from->items, from->count, axis)
               : NULL;
}

const cvd_onnx_operator cvd_onnx_sequences[] = {
    {"SequenceConstruct", lower_construct, CVD_ALL_INPUTS, ""},
    {"SequenceEmpty", lower_construct, 0, "dtype"},
    {"SequenceAt", lower_at, 2, "", 0, CVD_INPUT(1), CVD_READS_SEQUENCE},
    {"SequenceInsert", lower_insert, 2, "", 0, CVD_INPUT(2), CVD_READS_SEQUENCE},
    {"SequenceErase", lower_erase, 1, "", 0, CVD_INPUT(1), CVD_READS_SEQUENCE},
    {"SequenceLength", lower_length, 1, "", 0, 0, CVD_READS_SEQUENCE | CVD_READS_ONLY_SHAPES},
    {"SplitToSequence", lower_split, 1, "axis keepdims", 0, CVD_INPUT(1)},
    {"ConcatFromSequence", lower_concat, 1, "axis new_axis", 0, 0, CVD_READS_SEQUENCE},
    {0},
};
