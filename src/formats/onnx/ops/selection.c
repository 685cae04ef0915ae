/* Operators that rank elements, or pick those that meet a condition. */
#include "graph/build/selection.h"

#include "formats/onnx/node.h"

static cvd_array *lower_top_k(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int last = x->shape.rank - 1;
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", -1), x->shape.rank);
    const int64_t k = cvd_onnx_integer(node, cvd_onnx_get_list(node, 1, "k"), 0, -1);
    const cvd_best best = cvd_build_top_k(b, cvd_build_move_axis(b, x, axis, last), k,
                                          !cvd_onnx_int(node, "largest", 1), NULL);
    if (node->output_count > 1)
        node->outputs[1] = cvd_build_move_axis(b, best.indices, last, axis);
    return cvd_build_move_axis(b, best.values, last, axis);
}

const cvd_onnx_operator cvd_onnx_selection[] = {
    {"TopK", lower_top_k, 1, "axis largest sorted k", 0, CVD_INPUT(1), CVD_EXTRA_OUTPUTS},
    {0},
};
