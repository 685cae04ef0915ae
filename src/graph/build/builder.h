/* builder.h: makes a graph out of operations on arrays of any rank, as model files describe them.
 *
 * An array is a strided view of a graph's tensor or of constants. So transposing, slicing,
 * expanding and most reshaping add no layer, and elements are copied only when an operation needs
 * them in some order. An operation on constants alone is worked out at once.
 *
 * After a failure these functions return NULL, and they accept NULL for an array, so calls can nest
 * and be checked once. Arrays live as long as their builder. One thread uses it. */
#pragma once

#include "graph/graph.h"
#include "graph/integer.h"

/* Bytes of constants are little-endian, and need no alignment. */
typedef enum {
    CVD_HOST_F32,
    CVD_HOST_F16,
    CVD_HOST_BF16,
    CVD_HOST_F64,
    CVD_HOST_E4M3,
    CVD_HOST_I8,
    CVD_HOST_U8,
    CVD_HOST_I16,
    CVD_HOST_U16,
    CVD_HOST_I32,
    CVD_HOST_U32,
    CVD_HOST_I64,
    CVD_HOST_NUMBER /* cvd_number */
} cvd_host_type;

size_t cvd_host_type_bytes(cvd_host_type type);

/* An element of a constant. Shape arithmetic carries the open batch size along as a factor. */
typedef struct {
    double value;
    bool times_batch;
    int excess; /* what an integer beyond 2^53 has over its value, which is rounded */
} cvd_number;

static inline int64_t cvd_number_whole(cvd_number number)
{
    return cvd_truncate(number.value) + number.excess;
}

static inline cvd_number cvd_whole_number(int64_t whole)
{
    return (cvd_number){.value = (double)whole,
                        .excess = (int)(whole - cvd_truncate((double)whole))};
}

typedef struct cvd_array cvd_array;

/* Records that an array is gain * inner(slope * x + shift) + offset of an earlier array x, and that
 * times x if times_x is set. This is how an activation that a file writes in parts is matched. */
typedef struct {
    cvd_array *x; /* NULL if there is no such formula */
    cvd_function inner;
    double slope, shift, gain, offset;
    bool times_x;
} cvd_formula;

/* Records that an array is x padded with zeros on one axis, which a convolution can do itself. */
typedef struct {
    cvd_array *x; /* NULL if there is no such record */
    int axis;
    int64_t before, after;
} cvd_padded;

/* Records that an array holds the quantised values of `rounded`, a quantiser's result. */
typedef struct {
    cvd_array *rounded; /* NULL if there is no such record */
    cvd_function function;
} cvd_quantised;

/* Where the open batch size N lies in an array. In the file, `axis` has outer x N x inner elements.
 * The array describes one row, so that axis has outer x inner. A batched graph is the program for
 * one row, and the factor is tracked only to prove that rows never meet. */
typedef struct {
    int axis;
    int64_t inner; /* 0 if the array has no batch */
} cvd_batch_factor;

#define CVD_NO_BATCH ((cvd_batch_factor){0})

enum { CVD_NO_TENSOR = -1 };

struct cvd_array {
    cvd_shape shape;
    cvd_batch_factor batch;
    cvd_type type; /* its tensor is stored as cvd_type_storage says */
    int tensor;    /* CVD_NO_TENSOR for a constant */
    const void *constants;
    const void *in_file; /* the same pointer, if those stay there as long as the file is open */
    cvd_host_type host_type;
    int file_type; /* of a constant, in its file's own numbering; 0 once arithmetic has lost it */
    cvd_stride start, steps[CVD_MAX_RANK]; /* an axis of size 1 has no step */
    cvd_array *copy;                       /* the last that cvd_build_store made of it */
    cvd_array *unreshaped; /* the same elements in another shape, if a reshape had to copy them */
    cvd_array *row_step;   /* of a constant that grows with the row: see onnx/batch/row_numbers.h */
    cvd_formula formula;
    cvd_padded padding;
    cvd_quantised quantisation;
    const struct cvd_dynamic *dynamic; /* NULL unless data decides sizes; see counted.h */
};

typedef struct {
    cvd_graph *graph;
    const char *name; /* of the next layer; those after it get "#2", "#3", ... */
    int name_uses;
    int64_t constant_budget; /* how many more constants may be worked out or become weights */
    bool defers_filters;     /* those in the file are not read; see cvd_layer.origin */

    bool failed; /* error says why. Clearing this lets the builder go on. */
    /* The failure was that an operation mixes rows of a batch, which only a fixed batch allows. */
    bool needs_fixed_batch;
    cvd_error error;
    struct cvd_block *blocks;
    struct cvd_hidden *hidden; /* the checks and counts so far, the latest first */
    /* If set, a truth that says when the layers being added have no effect. Their checks pass then.
     */
    cvd_array *unused_if;
} cvd_builder;

void cvd_builder_free(cvd_builder *b); /* frees the arrays, and leaves the graph */

/* Zeroed memory that lives as long as the builder; NULL after a failure. */
void *cvd_builder_alloc(cvd_builder *b, int64_t count, size_t item_bytes);

/* These record the first failure. They are macros so that static analysis sees the NULL. */
#define cvd_build_fail(b, ...) (cvd_builder_set_error(b, false, __VA_ARGS__), NULL)
#define cvd_build_fail_batch(b)                                                                    \
    (cvd_builder_set_error(b, true, "it does not keep the rows of a batch apart"), NULL)
void cvd_builder_set_error(cvd_builder *b, bool needs_fixed_batch, const char *format, ...)
    CVD_PRINTF(3);

/* Ports. A shape here has CVD_BATCH first if the graph is batched. A UINT8 input is not scaled. */
cvd_array *cvd_build_input(cvd_builder *b, const char *name, const cvd_shape *shape, cvd_type type);
cvd_array *cvd_build_output(cvd_builder *b, const char *name, cvd_array *x);
/* An output whose size along an axis depends on the data. x has the capacity there, and `count` is
 * one integer for each row. A count past the capacity fails its request. */
cvd_array *cvd_build_counted_output(cvd_builder *b, const char *name, cvd_array *x, int axis,
                                    cvd_array *count);
/* A run-time check. If `truth` is false anywhere in a row, that row's request alone fails, with the
 * node's name and the message. The batch still runs, so kernels must be safe on such rows. */
void cvd_build_require(cvd_builder *b, cvd_array *truth, const char *format, ...) CVD_PRINTF(3);
/* Adds the hidden outputs that carry the counts and checks. Call it after the last output. */
void cvd_build_finish(cvd_builder *b);

/* Constants. The elements are dense, and borrowed for the builder's life. */
cvd_array *cvd_build_constant(cvd_builder *b, const cvd_shape *shape, cvd_host_type type,
                              const void *elements);
cvd_array *cvd_build_scalar(cvd_builder *b, double value);
cvd_array *cvd_build_range(cvd_builder *b, double first, double step, int64_t count, cvd_type type);
cvd_number cvd_array_at(const cvd_array *constant, int64_t row_major_index);
/* Relabels elements that the type can hold as they are stored. cvd_build_cast converts them. */
cvd_array *cvd_build_retype(cvd_builder *b, cvd_array *x, cvd_type type);
cvd_array *cvd_build_with_file_type(cvd_builder *b, const cvd_array *constant, int file_type);

static inline bool cvd_array_is_constant(const cvd_array *x)
{
    return x->tensor == CVD_NO_TENSOR;
}

static inline int64_t cvd_array_count(const cvd_array *x)
{
    return cvd_shape_elements(&x->shape);
}

static inline bool cvd_array_is_batched(const cvd_array *x)
{
    return x->batch.inner > 0;
}

static inline bool cvd_is_batch_axis(const cvd_array *x, int axis)
{
    return cvd_array_is_batched(x) && x->batch.axis == axis;
}

static inline bool cvd_same_batch(const cvd_array *x, const cvd_array *y)
{
    return x->batch.inner == y->batch.inner && x->batch.axis == y->batch.axis;
}

/* The batch factor of x, if it has one, moved to another axis. */
static inline cvd_batch_factor cvd_batch_at(const cvd_array *x, int axis)
{
    return cvd_array_is_batched(x) ? (cvd_batch_factor){axis, x->batch.inner} : CVD_NO_BATCH;
}

/* For an operation that combines or picks elements along the axes, which have a bit each. If the
 * batch lies on one of them, this fails the builder and returns false. */
bool cvd_builder_keeps_rows(cvd_builder *b, const cvd_array *x, unsigned axes);

/* Views. Axes are in range, and shapes describe one row. */

/* `batch` says which axis of the shape has the factor. Its inner size is worked out here. */
cvd_array *cvd_build_reshape(cvd_builder *b, cvd_array *x, const cvd_shape *shape,
                             cvd_batch_factor batch);
cvd_array *cvd_build_unsqueeze(cvd_builder *b, cvd_array *x, int axis);
cvd_array *cvd_build_squeeze(cvd_builder *b, cvd_array *x, unsigned axes);
/* Axis i of the result is axis order[i] of x. */
cvd_array *cvd_build_transpose(cvd_builder *b, cvd_array *x, const int order[CVD_MAX_RANK]);
cvd_array *cvd_build_move_axis(cvd_builder *b, cvd_array *x, int from, int to);
cvd_array *cvd_build_slice(cvd_builder *b, cvd_array *x, int axis, int64_t first, int64_t count,
                           int64_t step);
/* Broadcasts x and the shape against each other, as NumPy does. */
cvd_array *cvd_build_expand(cvd_builder *b, cvd_array *x, const cvd_shape *shape,
                            cvd_batch_factor batch);
/* Expands x against the shape and batch factor of `like`. */
cvd_array *cvd_build_broadcast(cvd_builder *b, cvd_array *x, const cvd_array *like);
/* The same for a caller that only reads the result's elements. A constant's view then lies in
 * `room`, where otherwise the builder would keep it until the end. */
cvd_array *cvd_build_broadcast_briefly(cvd_builder *b, cvd_array *x, const cvd_array *like,
                                       cvd_array *room);
/* Reshapes a vector so that it broadcasts along one axis of `like`. */
cvd_array *cvd_build_along(cvd_builder *b, cvd_array *vector, const cvd_array *like, int axis);

/* Arithmetic. Operands broadcast, and the result has the type of x, or is the truth of a
 * comparison. Integers are exact, and wrap. A cast truncates and wraps. */
cvd_array *cvd_build_cast(cvd_builder *b, cvd_array *x, cvd_type type);
cvd_array *cvd_build_unary(cvd_builder *b, cvd_function function, cvd_array *x);
cvd_array *cvd_build_binary(cvd_builder *b, cvd_function_kind kind, cvd_array *x, cvd_array *y);
/* x * gain + offset. As an exception, a NULL offset means that there is none, not a failure. */
cvd_array *cvd_build_affine(cvd_builder *b, cvd_array *x, cvd_array *gain, cvd_array *offset);
/* `axes` has a bit for each axis. Reduced axes stay, with size 1. */
cvd_array *cvd_build_reduce(cvd_builder *b, cvd_fold fold, cvd_array *x, unsigned axes);
cvd_array *cvd_build_normalise(cvd_builder *b, cvd_array *x, unsigned axes, float epsilon);
cvd_array *cvd_build_softmax(cvd_builder *b, cvd_array *x, int axis);
cvd_array *cvd_build_matmul(cvd_builder *b, cvd_array *x, cvd_array *y);
/* A view in which `kept` walks the diagonal of two axes, and `other` has size 1. */
cvd_array *cvd_build_diagonal(cvd_builder *b, cvd_array *x, int kept, int other);
/* The result has the shape of the indices, which choose the place in x along one axis. Neither
 * their range nor their shape is checked, as they are by the functions of indexing/indexing.h. */
cvd_array *cvd_build_gather(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis);
cvd_array *cvd_build_concat(cvd_builder *b, cvd_array *const *parts, int count, int axis);

/* A number is (quantised value - zero) * scale. Both are constant scalars, or vectors on `axis`. */
typedef struct {
    cvd_array *scale, *zero; /* zero may be NULL */
    int axis;
} cvd_scaling;

/* ONNX's QuantizeLinear, to the type of the quantiser `kind`, and DequantizeLinear. */
cvd_array *cvd_build_quantise(cvd_builder *b, cvd_function_kind kind, cvd_array *x,
                              const cvd_scaling *scaling);
cvd_array *cvd_build_dequantise(cvd_builder *b, cvd_array *quantised, const cvd_scaling *scaling);

/* How one axis is remade from another: see graph/ops/resample.c. */
typedef struct {
    float index, coefficient;
} cvd_tap;

typedef struct {
    int64_t size, taps_each;
    cvd_tap *taps; /* [size][taps_each] */
    cvd_fold fold;
    float fill;
} cvd_table;

enum { CVD_MOST_TABLE_INDEX = 1 << 24 }; /* a float holds every index up to here */

/* A table of sums with all coefficients 0; NULL after a failure. */
cvd_table *cvd_builder_table(cvd_builder *b, int64_t size, int64_t taps_each);
cvd_array *cvd_build_resample(cvd_builder *b, cvd_array *x, int axis, const cvd_table *table);

/* A window along one spatial axis, each of whose numbers is within CVD_MAX_WINDOW of 0. */
typedef struct {
    int64_t size, stride, dilation, before, after;
} cvd_sliding_window;

static inline int64_t cvd_window_span(const cvd_sliding_window *window)
{
    return (window->size - 1) * window->dilation + 1;
}

/* x is [N, C, ...] with a window for each further axis. Weights and bias are constants, shaped as
 * PyTorch has them. A transposed convolution's padding crops its output, and may be negative. */
cvd_array *cvd_build_conv(cvd_builder *b, cvd_array *x, cvd_array *weights, cvd_array *bias,
                          int64_t groups, const cvd_sliding_window *windows);
cvd_array *cvd_build_transposed_conv(cvd_builder *b, cvd_array *x, cvd_array *weights,
                                     cvd_array *bias, int64_t groups,
                                     const cvd_sliding_window *windows);

typedef struct {
    cvd_op op; /* CVD_OP_MAX_POOL or CVD_OP_AVG_POOL */
    bool count_padding;
    bool ceil; /* a last window may reach past the padding, if it starts before that */
} cvd_pooling;

cvd_array *cvd_build_pool(cvd_builder *b, cvd_array *x, cvd_pooling pooling,
                          const cvd_sliding_window *windows);
