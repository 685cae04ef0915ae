/* operation.h: what a layer computes, apart from the values of its weights: an operator and its
 * attributes. It is plain data. Each operator is defined, and explained, in a file of graph/ops. */
#pragma once

#include "graph/cell.h"
#include "graph/depth.h"
#include "graph/function.h"
#include "graph/indexing.h"
#include "graph/loop_nest.h"

/* The row X(CONV, conv) declares the enumerator CVD_OP_CONV and the definition cvd_op_conv. */
#define CVD_OPERATORS(X)                                                                           \
    X(CONV, conv)                                                                                  \
    X(SCALE, scale)                                                                                \
    X(ADD, add)                                                                                    \
    X(IDENTITY, identity)                                                                          \
    X(MAX_POOL, max_pool)                                                                          \
    X(AVG_POOL, avg_pool)                                                                          \
    X(GLOBAL_AVG_POOL, global_avg_pool)                                                            \
    X(FLATTEN, flatten)                                                                            \
    X(SOFTMAX, softmax)                                                                            \
    X(LINEAR, linear)                                                                              \
    X(MAP, map)                                                                                    \
    X(REDUCE, reduce)                                                                              \
    X(NORMALISE, normalise)                                                                        \
    X(RESAMPLE, resample)                                                                          \
    X(MATMUL, matmul)                                                                              \
    X(ATTENTION, attention)                                                                        \
    X(GATHER, gather)                                                                              \
    X(SCATTER, scatter)                                                                            \
    X(CUMULATIVE_SUM, cumulative_sum)                                                              \
    X(GRID_SAMPLE, grid_sample)                                                                    \
    X(ROI_ALIGN, roi_align)                                                                        \
    X(TOP_K, top_k)                                                                                \
    X(NONZERO, nonzero)                                                                            \
    X(NMS, nms)                                                                                    \
    X(RECURRENT, recurrent)                                                                        \
    X(CONV3D, conv3d)                                                                              \
    X(POOL3D, pool3d)                                                                              \
    X(CONCAT, concat)

#define CVD_OP_ENUMERATOR(NAME, name) CVD_OP_##NAME,
typedef enum { CVD_OPERATORS(CVD_OP_ENUMERATOR) CVD_OP_COUNT } cvd_op;

/* Every operation ends by applying its activation. NaN passes through, as it does in PyTorch. */
typedef enum { CVD_ACTIVATION_NONE, CVD_ACTIVATION_RELU } cvd_activation;

/* Index 0 is the height and 1 the width. */
typedef struct {
    int size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
} cvd_window;

/* Only the member that belongs to `op` may be read. For any operation, the functions below work. */
typedef struct {
    cvd_op op;
    cvd_activation activation;
    /* clang-format off */
    union {
        struct { cvd_window window; int filters, groups; cvd_depth depth; } conv; /* and conv3d */
        /* For max_pool and avg_pool, and with the last two members for pool3d. */
        struct { cvd_window window; bool count_padding; cvd_depth depth; cvd_pool_mode mode; } pool;
        struct { int features; } linear;
        struct { cvd_loop_nest nest; cvd_function function; } map;
        struct { cvd_loop_nest nest; cvd_fold fold; } reduce;
        struct { cvd_loop_nest nest; float epsilon; } normalise;
        struct { cvd_loop_nest nest; cvd_fold fold; int taps; } resample;
        struct { cvd_loop_nest nest; } gather;
        cvd_scatter scatter;
        cvd_cumulative_sum cumulative_sum;
        cvd_grid_sample grid_sample;
        cvd_roi_align roi_align;
        struct { int k; bool smallest; } top_k;
        struct { int capacity; } nonzero;
        struct { int capacity; bool centres; } nms;
        cvd_cell recurrent;
        struct { cvd_loop_nest nest; } matmul;
        struct { cvd_loop_nest nest; float scale; bool guarded; } attention;
        struct { int run; } concat;
    };
    /* clang-format on */
} cvd_operation;

const char *cvd_op_name(cvd_op op); /* "conv", "max_pool", ...: part of cache keys */

/* These point into the operation, or are NULL if its operator has no such attribute. */
cvd_window *cvd_operation_window(const cvd_operation *operation);
cvd_loop_nest *cvd_operation_nest(const cvd_operation *operation);

static inline const cvd_depth *cvd_operation_depth(const cvd_operation *operation)
{
    return operation->op == CVD_OP_CONV3D   ? &operation->conv.depth
           : operation->op == CVD_OP_POOL3D ? &operation->pool.depth
                                            : NULL;
}

/* Either kind has a bias, and takes a residual as its second input. */
static inline bool cvd_op_convolves(cvd_op op)
{
    return op == CVD_OP_CONV || op == CVD_OP_CONV3D;
}

/* The function of a map, and a plain copy for any other operation. */
static inline cvd_function cvd_operation_function(const cvd_operation *operation)
{
    const cvd_function copy = {CVD_FN_COPY, 0, 0};
    return operation->op == CVD_OP_MAP ? operation->map.function : copy;
}

/* How many times the window fits along an axis of `extent` pixels; 0 if it never does. */
int64_t cvd_window_outputs(const cvd_window *window, int axis, int64_t extent);
