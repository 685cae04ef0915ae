/* Exporters take a counted array's shape apart, compute with the pieces and join them again. Each
 * element is followed on its own, so known ones stay constants and the others keep their bounds. */
#include "formats/onnx/counted/counted.h"

/* The sizes in a node's first inputs, end to end, and constants that hold their places. Whatever
 * moves the places says where the sizes go. */
typedef struct {
    cvd_size *sizes;
    cvd_array **places;
} numbering;

static numbering number_inputs(const cvd_onnx_node *node, int count)
{
    cvd_builder *b = node->b;
    const numbering all = {
        cvd_builder_alloc(b, (int64_t)count * CVD_MOST_LISTED_SIZES, sizeof(cvd_size)),
        cvd_builder_alloc(b, count, sizeof(cvd_array *))};
    for (int i = 0, used = 0; all.sizes && all.places && i < count; i++) {
        cvd_array *x = node->inputs[i];
        const cvd_size *own = cvd_sizes_in(b, x);
        all.places[i] =
            cvd_build_reshape(b, cvd_build_range(b, used, 1, cvd_array_count(x), CVD_TYPE_INT64),
                              &x->shape, CVD_NO_BATCH);
        for (int j = 0; own && j < cvd_array_count(x); j++)
            all.sizes[used++] = own[j];
    }
    return b->failed ? (numbering){0} : all;
}

static cvd_size size_at(const numbering *all, const cvd_array *places, int index)
{
    return all->sizes[cvd_number_whole(cvd_array_at(places, index))];
}

static bool is_short_constant(const cvd_array *x)
{
    return x && cvd_array_is_constant(x) && cvd_array_count(x) <= CVD_MOST_LISTED_SIZES;
}

static bool move(const cvd_onnx_node *node, int data_inputs)
{
    const numbering all = number_inputs(node, data_inputs);
    if (!all.sizes)
        return true;
    node->outputs[0] = cvd_onnx_lower_padded(node, all.places, data_inputs);
    for (int i = 0; i < node->output_count && !node->b->failed; i++) {
        const cvd_array *places = node->outputs[i];
        if (!places)
            continue;
        if (!is_short_constant(places))
            return false;
        cvd_size sizes[CVD_MOST_LISTED_SIZES];
        for (int j = 0; j < cvd_array_count(places); j++)
            sizes[j] = size_at(&all, places, j);
        node->outputs[i] =
            cvd_build_size_list(node->b, sizes, &places->shape, node->inputs[0]->type);
    }
    return true;
}

static cvd_function_kind function_of(const cvd_onnx_node *node)
{
    return cvd_onnx_is(node, "Add ReduceSum")    ? CVD_FN_ADD
           : cvd_onnx_is(node, "Sub")            ? CVD_FN_SUB
           : cvd_onnx_is(node, "Mul ReduceProd") ? CVD_FN_MUL
           : cvd_onnx_is(node, "Div")            ? CVD_FN_DIV
           : cvd_onnx_is(node, "Min ReduceMin")  ? CVD_FN_MIN
           : cvd_onnx_is(node, "Max ReduceMax")  ? CVD_FN_MAX
           : cvd_onnx_is(node, "Equal")          ? CVD_FN_EQUAL
                                                 : CVD_FN_LESS;
}

static cvd_size compute_one(const cvd_onnx_node *node, const cvd_size *operands)
{
    if (cvd_onnx_is(node, "Where"))
        return cvd_size_select(node->b, operands[0], operands[1], operands[2]);
    if (cvd_onnx_is(node, "Cast"))
        return operands[0];
    if (cvd_onnx_is(node, "Neg"))
        return cvd_size_with(node->b, CVD_FN_MUL, operands[0], -1);
    const int first = cvd_onnx_is(node, "Greater");
    return cvd_size_apply(node->b, function_of(node), operands[first], operands[!first]);
}

/* The usual lowering checks the node, and gives the result's shape and type. */
static bool compute(const cvd_onnx_node *node)
{
    const bool reduces = cvd_onnx_is(node, "ReduceSum ReduceProd ReduceMin ReduceMax");
    const int operand_count = cvd_onnx_is(node, "Where")                 ? 3
                              : reduces || cvd_onnx_is(node, "Cast Neg") ? 1
                                                                         : 2;
    const cvd_array *usual = node->outputs[0] = node->known->lower(node);
    if (!usual || !cvd_type_is_integer(usual->type) ||
        (reduces ? cvd_array_count(usual) != 1 : node->input_count != operand_count) ||
        cvd_array_count(usual) > CVD_MOST_LISTED_SIZES || cvd_onnx_attribute(node, "broadcast") ||
        (cvd_onnx_is(node, "Cast") && usual->type == CVD_TYPE_BOOL))
        return true;
    const numbering all = number_inputs(node, operand_count);
    if (!all.sizes)
        return true;
    cvd_size sizes[CVD_MOST_LISTED_SIZES] = {all.sizes[0]}, operands[3] = {{0}};
    for (int i = 1; reduces && i < cvd_array_count(node->inputs[0]); i++)
        sizes[0] = cvd_size_apply(node->b, function_of(node), sizes[0], all.sizes[i]);
    for (int i = 0; !reduces && i < cvd_array_count(usual); i++) {
        for (int j = 0; j < operand_count; j++) {
            const cvd_array *places = cvd_build_broadcast(node->b, all.places[j], usual);
            if (!places)
                return true;
            operands[j] = size_at(&all, places, i);
        }
        sizes[i] = compute_one(node, operands);
    }
    node->outputs[0] = cvd_build_size_list(node->b, sizes, &usual->shape, usual->type);
    return true;
}

bool cvd_onnx_lower_size_lists(const cvd_onnx_node *node)
{
    bool lists = false, all_short = true, rest_constant = true;
    for (int i = 0; i < node->input_count; i++) {
        const cvd_array *x = node->inputs[i];
        lists |= cvd_array_lists_sizes(x);
        all_short &= !x || (cvd_type_is_integer(x->type) && !cvd_array_is_batched(x) &&
                            cvd_array_count(x) <= CVD_MOST_LISTED_SIZES);
        rest_constant &= i == 0 || !x || cvd_array_is_constant(x);
    }
    if (!lists || !all_short)
        return false;
    if (cvd_onnx_is(node, "Concat"))
        return move(node, node->input_count);
    if (cvd_onnx_is(
            node, "Expand Flatten Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze"))
        return rest_constant && move(node, 1);
    if (cvd_onnx_is(node, "ReduceSum ReduceProd ReduceMin ReduceMax"))
        return rest_constant && compute(node);
    return cvd_onnx_is(node, "Add Sub Mul Div Min Max Neg Equal Less Greater Where Cast") &&
           compute(node);
}
