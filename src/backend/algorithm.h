/* algorithm.h: one way to run a kind of step. An algorithm is one constant table of functions and
 * one row in its backend's list; the tuner, the tests and the benchmarks all walk that list. */
#pragma once

#include "backend/step.h"

typedef struct cvd_device cvd_device;
typedef struct cvd_stream cvd_stream;
typedef struct cvd_weight_pool cvd_weight_pool;

enum { CVD_MAX_CONFIGS = 128 };

typedef struct {
    char text[80]; /* unique within the algorithm, and stored: "tile=128x64 stages=4", or "plain" */
    int numbers[8]; /* the same choice for the algorithm's own use; never stored */
    size_t workspace_bytes;
    double estimate_s; /* the cost model's guess, comparable between a backend's algorithms */
} cvd_config;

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

/* Which steps an algorithm is for: those without 8-bit codes, those with, or both. */
typedef enum { CVD_TAKES_FLOATS, CVD_TAKES_QUANTISED, CVD_TAKES_BOTH } cvd_operand_types;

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
} cvd_algorithm;

typedef struct {
    const cvd_algorithm *algorithm;
    cvd_config config;
} cvd_candidate;

/* Whether the step starts with one of the algorithm's operations, and is of a kind that it takes.
 */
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
