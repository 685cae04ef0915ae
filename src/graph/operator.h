/* operator.h: the definition of an operator, which is all that shared code knows about it. Shape
 * inference, cache keys, cost estimates, the reference, trials and the layer list's reader and
 * writer go through this table. ops/scale.c is a short example. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "graph/numerics.h"

/* Within these limits every size, padded extent and element count of one row fits an int. */
enum {
    CVD_MAX_ELEMENTS = 1 << 30, /* of one row of a tensor, and of one layer's weights */
    CVD_MAX_WINDOW = 1 << 16    /* each size, stride, dilation and padding */
};

enum { CVD_MAX_LAYER_INPUTS = 8, CVD_MAX_LAYER_OUTPUTS = 3 };

typedef enum {
    CVD_ATTRIBUTE_INT,       /* an int above 0 */
    CVD_ATTRIBUTE_FLAG,      /* a bool */
    CVD_ATTRIBUTE_FLOAT,     /* a float */
    CVD_ATTRIBUTE_CHOICE,    /* an enumeration, which counts the attribute's words */
    CVD_ATTRIBUTE_FUNCTION,  /* a cvd_function */
    CVD_ATTRIBUTE_FUNCTIONS, /* the CVD_CELL_FUNCTIONS of a recurrence */
    CVD_ATTRIBUTE_FOLD,      /* a cvd_fold */
    CVD_ATTRIBUTE_WINDOW,    /* a cvd_window */
    CVD_ATTRIBUTE_NEST /* a cvd_loop_nest; without `required`, an elementwise one is implied */
} cvd_attribute_type;

typedef struct {
    const char *name; /* in layer lists and cache keys, so it is never changed */
    cvd_attribute_type type;
    size_t offset; /* in cvd_operation */
    bool required;
    /* The default of an int or a flag, a window's stride (0: the window's size), or how many
     * operands a nest may have if that is more than x and y. */
    int initial;
    const char *const *words; /* of a choice. The first is the default, and NULL ends them. */
} cvd_attribute;

#define CVD_ATTRIBUTE(key, kind, member)                                                           \
    .name = (key), .type = CVD_ATTRIBUTE_##kind, .offset = offsetof(cvd_operation, member)

/* The place of an element in a tensor. A tensor [N, C] is seen as [N, C, 1, 1]. */
typedef struct {
    int64_t n, c, h, w;
} cvd_point;

enum { CVD_N, CVD_C, CVD_H, CVD_W, CVD_VIEW_RANK };

/* A layer at one batch size. Only the reference may use the weights and the two functions. */
typedef struct cvd_operands {
    const cvd_operation *operation;
    int input_count;
    const int64_t *input_dims[CVD_MAX_LAYER_INPUTS], *output_dims; /* [CVD_VIEW_RANK] */
    bool output_is_integer;
    const float *weights, *bias;
    double (*read)(const struct cvd_operands *x, int input, cvd_point at);
    /* A shortcut to an element and the channels after it. NULL if they are not in memory. */
    const float *(*channels)(const struct cvd_operands *x, int input, cvd_point at);
    const void *context, *node; /* for those two */
} cvd_operands;

enum { CVD_MAX_ATTRIBUTES = 10, CVD_WEIGHTS = -1 };

/* Only the name, the input counts and the reference are needed. */
typedef struct {
    const char *name; /* in layer lists and cache keys, so it is never changed */
    cvd_attribute attributes[CVD_MAX_ATTRIBUTES + 1]; /* in the order of the cache key */
    int least_inputs, most_inputs, further_outputs;
    bool shape_is_given; /* by whoever adds the layer, since the inputs do not determine it */
    bool has_bias;       /* of one number per output channel */
    bool takes_integers; /* it has an integer arithmetic, see cvd_node_is_integer */
    bool multiply_adds;  /* each term costs a multiplication and an addition */
    cvd_numerics numerics;

    /* Checks the attributes against the inputs and sets the outputs' shapes, which start as the
     * given shape or else as the first input's. */
    cvd_status (*infer)(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *outputs, cvd_error *err);
    /* The weights' shape, as PyTorch stores them. A loop nest states its own number of weights. */
    cvd_shape (*weights)(const cvd_operation *operation, const cvd_shape *input);
    /* For weights that come from a file and could lead a kernel outside its tensors. */
    cvd_status (*check_weights)(const cvd_operation *operation, const float *weights,
                                cvd_error *err);
    /* Replaces the attributes' usual text in the cache key. */
    void (*key)(const cvd_operation *operation, cvd_text *out);
    /* Whether no output is below 0, which lets quantisation use an unsigned type. */
    bool (*is_never_negative)(const cvd_operation *operation, const float *weights,
                              bool inputs_are_not);

    /* How many inputs go into one output, if not 1. Costs and tolerances follow from it. */
    double (*terms)(const cvd_operands *x);
    /* One element of an output, before the activation, in double precision and plain loops. */
    double (*reference)(const cvd_operands *x, int output, cvd_point at);
    /* Stands in for that where an element depends on too many others, as in a sort or a recurrence.
     * It fills one image of every output, each as [H][W][C], and returns false if memory runs out.
     */
    bool (*reference_image)(const cvd_operands *x, int64_t image, double *const *outputs);
    /* Trials use random numbers between -1 and 1, or integers between -9 and 9. This adapts those
     * of an input, or CVD_WEIGHTS. */
    void (*test_data)(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random);
    /* The typical size of an output on such inputs, as a share of theirs, if not 1. */
    double (*gain)(const cvd_operation *operation, double terms);
} cvd_operator;

#define CVD_OP_DECLARATION(NAME, name) extern const cvd_operator cvd_op_##name;
CVD_OPERATORS(CVD_OP_DECLARATION)

const cvd_operator *cvd_operator_of(cvd_op op);

static inline void *cvd_attribute_in(const cvd_operation *operation, const cvd_attribute *attribute)
{
    return (char *)operation + attribute->offset;
}

/* The rank is 0 if the layer has no weights. */
cvd_shape cvd_operation_weights(const cvd_operation *operation, const cvd_shape *input);
size_t cvd_operation_weight_count(const cvd_operation *operation, const cvd_shape *input);

/* Append the attributes as the cache key has them, and in a short form for people. */
void cvd_operation_key(const cvd_operation *operation, cvd_text *out);
void cvd_operation_summary(const cvd_operation *operation, cvd_text *out);
void cvd_window_key(const cvd_window *window, cvd_text *out);
void cvd_nest_key(const cvd_loop_nest *nest, cvd_text *out);

/* Pieces for definitions. */
cvd_status cvd_check_range(const char *what, int64_t value, int least, int most, cvd_error *err);
cvd_status cvd_check_addend(const cvd_shape *sum, const cvd_shape *addend, cvd_error *err);
bool cvd_keeps_sign(const cvd_operation *operation, const float *weights, bool inputs_are_not);
double cvd_gain_of_mean(const cvd_operation *operation, double terms);
