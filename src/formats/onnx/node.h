/* node.h: one ONNX node as its operator sees it, and the tables of operators.
 * A getter that finds something wrong records a failure in the builder and gives a harmless value.
 */
#pragma once

#include "base/arith.h"
#include "formats/onnx/index.h"

typedef struct cvd_onnx_operator cvd_onnx_operator;
typedef struct cvd_onnx_scope cvd_onnx_scope;

typedef struct {
    cvd_builder *b;
    cvd_onnx_file *file;
    const cvd_onnx_scope *scope;
    const Onnx__Node *message;
    const cvd_onnx_subgraph *subgraphs;
    const cvd_onnx_operator *known;
    int opset, variant;
    bool keeps_batch;    /* where the operator removes every axis of size 1 */
    cvd_array **inputs;  /* NULL where an optional one is left out */
    cvd_array **outputs; /* for the operator to set, from the second on */
    int input_count, output_count;
} cvd_onnx_node;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): this order makes the rows readable */
struct cvd_onnx_operator {
    const char *name; /* after its domain and a dot, unless that is the default one */
    cvd_array *(*lower)(const cvd_onnx_node *node); /* gives the first output */
    int required_inputs; /* or CVD_ALL_INPUTS: one or more, with none left out */
    /* All that it understands, between spaces; a node with another is refused. One that is a choice
     * of words is written "name=default|second|third". */
    const char *attributes;
    int variant; /* distinguishes operators that share a function */
    /* A row may leave out the rest. */
    unsigned constant_inputs; /* a bit for each input that must be known at load time */
    unsigned traits;
};

#define CVD_INPUT(index) (1U << (index))
#define CVD_INPUTS_FROM(index) (~0U << (index))

enum {
    CVD_EXTRA_OUTPUTS = 1,     /* it sets every output that the file names */
    CVD_READS_ONLY_SHAPES = 2, /* so its outputs are constants, whatever its inputs are */
    CVD_HAS_SUBGRAPHS = 4,     /* it is lowered even if inputs are lost, and those are NULL */
    CVD_READS_SEQUENCE = 8,    /* as its first input */
    CVD_PASSES_SEQUENCES = 16, /* any input may be one */
};

/* Each ends with a row without a name. */
extern const cvd_onnx_operator cvd_onnx_control_flow[], cvd_onnx_sequences[],
    cvd_onnx_elementwise[], cvd_onnx_norms[], cvd_onnx_placing[], cvd_onnx_fused[],
    cvd_onnx_qoperators[], cvd_onnx_dynamic_quantising[];
extern const cvd_onnx_operator cvd_onnx_arithmetic[], cvd_onnx_shaping[], cvd_onnx_indexing[],
    cvd_onnx_attention[], cvd_onnx_einsum[], cvd_onnx_gathering[], cvd_onnx_recurrent[],
    cvd_onnx_sampling[], cvd_onnx_windows[], cvd_onnx_reductions[], cvd_onnx_selection[],
    cvd_onnx_resizing[], cvd_onnx_quantising[];

/* NULL if the node's operator is not supported. */
const cvd_onnx_operator *cvd_onnx_find_operator(const Onnx__Node *message);
/* Lowers a valid node whose sizes are all known. An operator that only picks elements of a
 * quantised tensor is put between a dequantisation and a quantisation, as the QDQ format has it. */
cvd_array *cvd_onnx_lower_dense(const cvd_onnx_node *node);
/* The first output that the operator of this name makes of the node's attributes and these inputs.
 * It does nothing after a failure. */
cvd_array *cvd_onnx_lower_as(const cvd_onnx_node *node, const char *name, cvd_array **inputs,
                             int input_count);
/* What follows the word in a list such as `attributes`; NULL if it is not there. */
const char *cvd_onnx_find_word(const char *list, const char *word);

static inline cvd_array *cvd_onnx_input(const cvd_onnx_node *node, int index)
{
    return index >= 0 && index < node->input_count ? node->inputs[index] : NULL;
}

/* Whether the file names that output. */
bool cvd_onnx_has_output(const cvd_onnx_node *node, int output);
/* Whether something that the model needs reads it. */
bool cvd_onnx_output_is_read(const cvd_onnx_node *node, int output);

const Onnx__Attribute *cvd_onnx_attribute(const cvd_onnx_node *node,
                                          const char *name); /* or NULL */
int64_t cvd_onnx_int(const cvd_onnx_node *node, const char *name, int64_t otherwise);
float cvd_onnx_float(const cvd_onnx_node *node, const char *name, float otherwise);
/* Which of its words a text attribute is; 0 if it is absent. Validation refuses a node for which
 * this is CVD_NO_CHOICE, so no operator sees that. */
enum { CVD_NO_CHOICE = -1 };
int cvd_onnx_choice(const cvd_onnx_node *node, const char *name);

/* From 0, for an axis that may count back from the rank. */
int cvd_onnx_axis(const cvd_onnx_node *node, int64_t axis, int rank);

/* Numbers that must be known at load time. Over the opsets many moved from an attribute to an
 * input. */
typedef struct {
    int64_t count;
    const cvd_array *numbers; /* NULL if the node gives neither */
} cvd_onnx_list;

enum { CVD_NO_INPUT = -1, CVD_ALL_INPUTS = -1 };

cvd_onnx_list cvd_onnx_get_list(const cvd_onnx_node *node, int input, const char *attribute);
/* `otherwise` stands in past the list's end. Neither may depend on the batch size. */
double cvd_onnx_number(const cvd_onnx_node *node, cvd_onnx_list list, int64_t index,
                       double otherwise);
/* Clamped to 2^40 either way, which is past every limit and leaves room for arithmetic. */
int64_t cvd_onnx_integer(const cvd_onnx_node *node, cvd_onnx_list list, int64_t index,
                         int64_t otherwise);
int64_t cvd_onnx_clamp(double value);

/* Distinct axes in the list's order, or if it is absent all of them; gives how many. */
int cvd_onnx_axes(const cvd_onnx_node *node, cvd_onnx_list list, int rank, int axes[CVD_MAX_RANK]);
unsigned cvd_onnx_axis_set(const cvd_onnx_node *node, cvd_onnx_list list, int rank);

/* A window for each spatial axis of the first input, padded as convolutions and pools are.
 * `weights` is NULL for a pool. False after a failure. */
bool cvd_onnx_read_windows(const cvd_onnx_node *node, const cvd_array *weights,
                           cvd_sliding_window windows[CVD_MAX_RANK]);

/* Picks x where the condition holds, and y elsewhere. */
cvd_array *cvd_onnx_select(cvd_builder *b, cvd_array *condition, cvd_array *x, cvd_array *y);

/* A sequence travels as an array of this type, which only ops/sequences.c looks into. */
#define CVD_ONNX_SEQUENCE CVD_TYPE_COUNT

static inline bool cvd_onnx_is_sequence(const cvd_array *x)
{
    return x && x->type == CVD_ONNX_SEQUENCE;
}

/* Room for a list of arrays, which counts against the budget for constants. */
cvd_array **cvd_onnx_reserve(cvd_builder *b, int64_t count);
/* Joins arrays of one shape along a new axis. */
cvd_array *cvd_onnx_stack(cvd_builder *b, cvd_array *const *parts, int count, int axis);
