/* counted.h: carries sizes that depend on the data through ONNX's operators. An operator that can
 * do so has a rule, which most often runs its usual lowering on the padded arrays and works out the
 * result's sizes. Any other operator refuses a counted array. See graph/build/counted.h. */
#pragma once

#include "formats/onnx/node.h"
#include "graph/build/counted.h"

/* Lowers a node by its rule if that applies, and otherwise as its operator does. */
cvd_array *cvd_onnx_lower(const cvd_onnx_node *node);

/* Whether an input that must otherwise be a constant may be computed. */
bool cvd_onnx_takes_computed_sizes(const cvd_onnx_node *node, int input);

/* The rest is for the rules. */

typedef cvd_array *cvd_onnx_rule(const cvd_onnx_node *node);

static inline bool cvd_onnx_is(const cvd_onnx_node *node, const char *operators)
{
    return cvd_onnx_find_word(operators, node->known->name) != NULL;
}

/* The operator's usual lowering, with these as its first inputs and padded arrays for the rest. */
cvd_array *cvd_onnx_lower_padded(const cvd_onnx_node *node, cvd_array *const *first, int count);
cvd_array *cvd_onnx_refuse_counted(const cvd_onnx_node *node, const char *how);

typedef struct {
    int count;
    const cvd_size *sizes;
} cvd_size_list;

/* As cvd_onnx_get_list. It is empty if it is absent, and after a failure. */
cvd_size_list cvd_onnx_get_sizes(const cvd_onnx_node *node, int input, const char *attribute);

/* size_lists.c: whether the node only moves listed sizes or computes with them. If so, it is
 * lowered, and its outputs list sizes too. */
bool cvd_onnx_lower_size_lists(const cvd_onnx_node *node);

/* shapes.c */
cvd_onnx_rule cvd_counted_shape, cvd_counted_size, cvd_counted_reshape, cvd_counted_flatten,
    cvd_counted_transpose, cvd_counted_squeeze, cvd_counted_unsqueeze, cvd_counted_expand,
    cvd_counted_constant_of_shape, cvd_counted_range;
/* parts.c */
cvd_onnx_rule cvd_counted_slice, cvd_counted_split, cvd_counted_concat, cvd_counted_pad;
/* indices.c */
cvd_onnx_rule cvd_counted_gather, cvd_counted_gather_elements, cvd_counted_gather_nd,
    cvd_counted_scatter_nd, cvd_counted_grid_sample;
/* arithmetic.c */
cvd_onnx_rule cvd_counted_elementwise, cvd_counted_reduce, cvd_counted_argmax, cvd_counted_softmax,
    cvd_counted_matmul;
