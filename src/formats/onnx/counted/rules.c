#include "formats/onnx/counted/counted.h"

typedef struct {
    const char *operators;
    cvd_onnx_rule *lower; /* NULL if the operator's own lowering knows about counts */
    unsigned size_inputs; /* a bit for each input that may list sizes */
    bool bounds_sizes;    /* by its other inputs, so those may be any computed integers */
} rule;

static const rule rules[] = {
    {"Abs Add And Atan Cast Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater "
     "GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max "
     "Mean Min Mish Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus "
     "Softsign Sqrt Sub Sum Swish Tanh Where Xor CastLike Tan Asin Acos Sinh Cosh Asinh Acosh "
     "Atanh "
     "Shrink ThresholdedRelu BitwiseAnd BitwiseOr BitwiseXor BitwiseNot",
     cvd_counted_elementwise, 0, false},
    {"ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
     cvd_counted_reduce, 0, false},
    {"ArgMax ArgMin", cvd_counted_argmax, 0, false},
    {"Softmax LogSoftmax", cvd_counted_softmax, 0, false},
    {"MatMul", cvd_counted_matmul, 0, false},
    {"Shape", cvd_counted_shape, 0, false},
    {"Size", cvd_counted_size, 0, false},
    {"Reshape", cvd_counted_reshape, CVD_INPUT(1), false},
    {"Flatten", cvd_counted_flatten, 0, false},
    {"Transpose", cvd_counted_transpose, 0, false},
    {"Squeeze", cvd_counted_squeeze, 0, false},
    {"Unsqueeze", cvd_counted_unsqueeze, 0, false},
    {"Expand", cvd_counted_expand, CVD_INPUT(1), false},
    {"ConstantOfShape", cvd_counted_constant_of_shape, CVD_INPUT(0), false},
    {"Range", cvd_counted_range, CVD_INPUT(0) | CVD_INPUT(1), false},
    {"Slice", cvd_counted_slice, CVD_INPUT(1) | CVD_INPUT(2), true},
    {"Split", cvd_counted_split, 0, false},
    {"Concat", cvd_counted_concat, 0, false},
    {"Pad", cvd_counted_pad, CVD_INPUT(1), false},
    {"Gather", cvd_counted_gather, 0, false},
    {"GatherElements", cvd_counted_gather_elements, 0, false},
    {"GatherND", cvd_counted_gather_nd, 0, false},
    {"ScatterND", cvd_counted_scatter_nd, 0, false},
    {"GridSample", cvd_counted_grid_sample, 0, false},
    {"TopK NonZero Compress NonMaxSuppression If Loop", NULL, 0, false},
};

static const rule *find_rule(const cvd_onnx_node *node)
{
    for (const rule *r = rules; r < rules + CVD_COUNT(rules); r++)
        if (cvd_onnx_find_word(r->operators, node->known->name))
            return r;
    return NULL;
}

bool cvd_onnx_takes_computed_sizes(const cvd_onnx_node *node, int input)
{
    const rule *own = input < CVD_MAX_RANK ? find_rule(node) : NULL;
    return own && own->size_inputs & CVD_INPUT(input) &&
           (own->bounds_sizes || cvd_array_lists_sizes(cvd_onnx_input(node, input)));
}

cvd_array *cvd_onnx_refuse_counted(const cvd_onnx_node *node, const char *how)
{
    return cvd_build_fail(node->b, "it cannot %s whose size depends on the data", how);
}

cvd_array *cvd_onnx_lower(const cvd_onnx_node *node)
{
    bool counted = false, sized = false, batched = false;
    for (int i = 0; i < node->input_count; i++) {
        const cvd_array *x = node->inputs[i];
        counted |= cvd_array_is_counted(x);
        sized |= x && !cvd_array_is_constant(x) && cvd_onnx_takes_computed_sizes(node, i);
        batched |= x && cvd_array_is_batched(x);
    }
    if (!counted && !sized)
        return cvd_onnx_lower_size_lists(node) ? node->outputs[0] : cvd_onnx_lower_dense(node);
    const rule *own = find_rule(node);
    if (!own)
        return cvd_onnx_refuse_counted(node, "take a tensor");
    if (batched)
        return cvd_build_fail_batch(node->b);
    cvd_array *result = own->lower ? own->lower(node) : node->known->lower(node);
    if (cvd_onnx_is(node, "Flatten Gather Identity Reshape Slice Squeeze Transpose Unsqueeze") &&
        cvd_array_is_counted(node->inputs[0]))
        return cvd_build_indices_into(node->b, result, node->inputs[0]->dynamic->source);
    return result;
}

cvd_array *cvd_onnx_lower_padded(const cvd_onnx_node *node, cvd_array *const *first, int count)
{
    cvd_onnx_node plain = *node;
    plain.inputs = cvd_builder_alloc(node->b, node->input_count, sizeof(cvd_array *));
    if (!plain.inputs)
        return NULL;
    for (int i = 0; i < node->input_count; i++)
        plain.inputs[i] = i < count ? first[i] : cvd_counted_of(node->inputs[i]).padded;
    cvd_array *result = node->known->lower(&plain);
    return node->b->failed ? NULL : result;
}

cvd_size_list cvd_onnx_get_sizes(const cvd_onnx_node *node, int input, const char *attribute)
{
    cvd_array *given = cvd_onnx_input(node, input);
    if (!given)
        given = (cvd_array *)cvd_onnx_get_list(node, input, attribute).numbers;
    const cvd_size *sizes = cvd_sizes_in(node->b, given);
    return (cvd_size_list){sizes ? (int)cvd_array_count(given) : 0, sizes};
}
