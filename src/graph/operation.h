/* operation.h: what a layer computes, apart from its weights' values. Plain data. */
#pragma once

#include "graph/function.h"
#include "graph/loop_nest.h"

/* Every operation ends by applying its activation. NaN goes through all of them, as in PyTorch. */
typedef enum {
    CVD_OP_CONV,  /* input 0 * weights [K][C / groups][R][S] + bias [K] (+ input 1, a residual) */
    CVD_OP_SCALE, /* input * weights [C] + bias [C]: batch norm with its statistics folded in */
    CVD_OP_ADD,   /* input 0 + input 1, of one shape */
    CVD_OP_IDENTITY,        /* the activation alone */
    CVD_OP_MAX_POOL,        /* padding is ignored; every window holds at least one pixel */
    CVD_OP_AVG_POOL,        /* likewise, but see count_padding */
    CVD_OP_GLOBAL_AVG_POOL, /* [N, C, H, W] to [N, C, 1, 1] */
    CVD_OP_FLATTEN,         /* [N, C, H, W] to [N, C * H * W], in that order */
    CVD_OP_SOFTMAX,         /* over the channel axis */
    CVD_OP_LINEAR,          /* weights [K][C * H * W], bias [K]; the passes make it a conv */

    /* The general operations, which graph/build makes. All but the last run over a nest. */
    CVD_OP_MAP,       /* the function of its one or two operands */
    CVD_OP_REDUCE,    /* the fold of its operands' product over the marked axes */
    CVD_OP_NORMALISE, /* (x - mean) / sqrt(variance + function.alpha) over the marked axes */
    /* Along the marked axis, the sum or maximum of `taps` inputs, each times a coefficient. Weights
     * are [size][taps][index, coefficient] and then a fill, which the index -1 stands for. A tap
     * whose coefficient is 0 is left out. */
    CVD_OP_RESAMPLE,
    CVD_OP_CONCAT, /* its inputs side by side: their channels, or their pixels within each run */
    CVD_OP_COUNT
} cvd_op;

typedef enum { CVD_ACTIVATION_NONE, CVD_ACTIVATION_RELU } cvd_activation;

/* Index 0 is the height and 1 the width. */
typedef struct {
    int size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
} cvd_window;

/* Fields that an operation does not use are zero. */
typedef struct {
    cvd_op op;
    cvd_activation activation;
    cvd_window window;  /* conv, max pool, average pool */
    int filters;        /* conv, linear: K */
    int groups;         /* conv */
    bool count_padding; /* average pool: divide by the window's size, not by the pixels in it */

    cvd_loop_nest nest;
    cvd_function function; /* map, normalise */
    cvd_fold fold;         /* reduce, resample */
    int taps, extent;      /* resample; extent is the input's size along the marked axis */
    int run;               /* concat: how many output pixels, or 0 to join channels */
    int weight_count;      /* of a general operation, which has no bias */
} cvd_operation;

static inline bool cvd_op_is_general(cvd_op op)
{
    return op >= CVD_OP_MAP && op <= CVD_OP_CONCAT;
}

const char *cvd_op_name(cvd_op op); /* "conv", "max_pool", ...: part of cache keys */

/* How many times the window fits along an axis of `extent` pixels; 0 if it never does. */
int64_t cvd_window_outputs(const cvd_window *window, int axis, int64_t extent);
