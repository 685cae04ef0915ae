/* algorithm.h: one way to run a kind of step. An algorithm is one constant table of functions and
 * one row in its backend's list; the tuner, the tests and the benchmarks all walk that list. */
#pragma once

#include "backend/config.h"
#include "backend/fusion.h"

typedef struct cvd_device cvd_device;
typedef struct cvd_stream cvd_stream;
typedef struct cvd_weight_pool cvd_weight_pool;

/* Where one launch finds its memory. */
typedef struct {
    cvd_stream *stream;
    cvd_weight_pool *weights;
    void *d_values[CVD_MAX_VALUES]; /* by value index; NULL for inner values */
    void *d_workspace;              /* shared by all of a stream's launches, so it keeps nothing */
    /* How many steps lie between the network's input and this one, along first inputs. A kernel may
     * walk its tiles backwards at odd depths, to start on what its producer left in the cache. */
    int depth;
} cvd_binding;

typedef struct {
    const void *d_start;
    size_t bytes;
} cvd_device_span;

/* The steps that an algorithm is for. See cvd_step_is_mixed. */
typedef enum {
    CVD_TAKES_FLOATS,
    CVD_TAKES_QUANTISED,
    CVD_TAKES_MIXED,
    CVD_TAKES_BOTH,       /* floats or quantised */
    CVD_TAKES_UNQUANTISED /* floats or mixed */
} cvd_operand_types;

typedef struct {
    const char *name; /* cache key and metric label: never renamed */
    int revision;     /* raising it retires this algorithm's stored timings */
    /* A bit (1 << op) for each operation that its steps may start with. Other steps are not put to
     * it, and it is not listed among their refusals. */
    unsigned ops;
    cvd_operand_types takes; /* likewise */
    bool is_baseline;        /* the plain kernel that speed-ups are measured against */
    bool in_place;           /* the two values of cvd_step_residual may be the very same memory */

    /* Why it cannot run the step, as a constant sentence; NULL if it can. */
    const char *(*refusal)(const cvd_step *step, const cvd_device *device);
    /* For a step that it does not refuse: at least one configuration, the same ones every time. */
    size_t (*configs)(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS]);

    size_t state_bytes;
    /* Fills state (zeroed, CVD_ALIGNMENT-aligned) with all that run needs, taking packed weights
     * from the pool. It keeps no pointer to step, config or binding. */
    cvd_status (*bind)(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err);
    /* Enqueues on the stream it was bound to. Never allocates, and never waits for a device. */
    cvd_status (*run)(const void *state, cvd_stream *stream, cvd_error *err);
    void (*unbind)(void *state); /* optional; also called after a failed bind */
    /* Optional: the weights that an earlier launch would do well to fetch into the cache. */
    cvd_device_span (*weights)(const void *state);
    /* Optional: offers the groups of layers that it could run as one step. Each group is then put
     * to all of the backend's algorithms, and raced against its parts. */
    cvd_pattern *offer;
} cvd_algorithm;

typedef struct {
    const cvd_algorithm *algorithm;
    cvd_config config;
} cvd_candidate;

/* Whether the step's first operation and its tensors' types are among the algorithm's. */
bool cvd_algorithm_concerns(const cvd_algorithm *algorithm, const cvd_step *step);

/* A candidate tied to one stream's memory. */
typedef struct {
    const cvd_algorithm *algorithm;
    void *state;
} cvd_launch;

/* On failure *out stays zeroed. */
cvd_status cvd_launch_bind(cvd_launch *out, const cvd_candidate *candidate, const cvd_step *step,
                           const cvd_binding *binding, cvd_error *err);
void cvd_launch_unbind(cvd_launch *launch); /* accepts a zeroed one */

/* What refusals and cost models often ask about a convolution. */
static inline int64_t cvd_conv_pixels(const cvd_conv *conv)
{
    return (int64_t)conv->n * conv->p * conv->q;
}

/* Whether the convolution is a plain GEMM of its input as that lies in memory. */
static inline bool cvd_conv_is_pointwise(const cvd_conv *conv)
{
    return conv->r == 1 && conv->s == 1 && conv->stride_h == 1 && conv->stride_w == 1 &&
           !conv->pad_top && !conv->pad_left && !conv->pad_bottom && !conv->pad_right && !conv->t;
}

static inline bool cvd_conv_is_depthwise(const cvd_conv *conv)
{
    return conv->groups == conv->c && conv->k == conv->c;
}
