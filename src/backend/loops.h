/* loops.h: a loop nest, coalesced into the form that kernels run: strides in elements, in the order
 * of memory, with contiguous loops merged. Both backends compile the inline parts. */
#pragma once

#include "backend/algorithm.h"
#include "base/everywhere.h"

/* The two operands and the output. */
enum { CVD_X, CVD_Y, CVD_OUT, CVD_ACCESSES, CVD_MAX_LOOPS = CVD_MAX_RANK + 1 };

/* There is at least one loop, and the fastest comes first. */
typedef struct {
    int64_t items; /* the product of the sizes */
    int count, sizes[CVD_MAX_LOOPS];
    int64_t strides[CVD_MAX_LOOPS][CVD_ACCESSES];
} cvd_loops;

typedef struct {
    /* `inner` has the marked axes, and `outer` the rest. If x's index on the marked axis is looked
     * up, that axis is in `outer` instead, and x's stride along it is tap_stride. Where there is no
     * operand y, the offset of y then counts the positions along the axis. */
    cvd_loops outer, inner;
    int64_t starts[CVD_ACCESSES], tap_stride;
} cvd_coalesced;

cvd_coalesced cvd_coalesce_loops(const cvd_step *step, const cvd_node *node);

/* A kernel's arguments for a step of one operator with a loop nest. */
typedef struct {
    cvd_coalesced coalesced;
    const void *d_operands[CVD_MAX_OPERANDS]; /* NULL for one that is absent */
    bool in_weights[CVD_MAX_OPERANDS];        /* and so fp32, whatever the precision */
    const float *d_weights;
    void *d_output;
    cvd_function function; /* of a map; alpha is also the epsilon of a normalisation */
    cvd_fold fold;
    int taps, extent, weight_count;
    cvd_activation activation;
} cvd_loop_args;

/* As cvd_algorithm.bind, for a state that is a cvd_loop_args. */
cvd_status cvd_loop_args_bind(void *state, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err);

/* Whether the fastest outer loop can go in aligned vectors of `width` elements. For that the output
 * must be contiguous along it, and each input contiguous or broadcast. */
bool cvd_loops_vectorise(const cvd_loop_args *bound, int width);

typedef struct {
    int64_t of[CVD_ACCESSES];
} cvd_offsets;

/* Moves the offsets on to an item of the loops. */
CVD_EVERYWHERE cvd_offsets cvd_loops_seek(const cvd_loops *loops, int64_t item, cvd_offsets at)
{
    for (int loop = 0; loop < loops->count; loop++) {
        int64_t index = item;
        if (loop + 1 < loops->count) { /* 64-bit division is several times dearer */
            const int size = loops->sizes[loop];
            item = item >> 32 ? item / size : (int64_t)((uint32_t)item / (uint32_t)size);
            index -= item * size;
        }
        for (int access = 0; access < CVD_ACCESSES; access++)
            at.of[access] += index * loops->strides[loop][access];
    }
    return at;
}

CVD_EVERYWHERE cvd_offsets cvd_coalesced_seek(const cvd_coalesced *coalesced, int64_t outer_item)
{
    const cvd_offsets start = {{coalesced->starts[CVD_X], coalesced->starts[CVD_Y], 0}};
    return cvd_loops_seek(&coalesced->outer, outer_item, start);
}

/* A concat, tied to its memory. Input i gives the output's channels from ends[i - 1] to ends[i], or
 * those pixels of each run. */
typedef struct {
    const void *d_inputs[CVD_MAX_LAYER_INPUTS];
    int pitches[CVD_MAX_LAYER_INPUTS], ends[CVD_MAX_LAYER_INPUTS];
    void *d_output;
    int64_t pixels;
    int channels, pitch, run;
    cvd_activation activation;
} cvd_bound_concat;

cvd_status cvd_concat_bind(void *state, const cvd_step *step, const cvd_config *config,
                           const cvd_binding *binding, cvd_error *err);

/* The input that holds an element of the output, and the element's offset there. */
CVD_EVERYWHERE int cvd_concat_source(const cvd_bound_concat *concat, int64_t pixel, int channel,
                                     int64_t *offset)
{
    const int place = concat->run ? (int)(pixel % concat->run) : channel;
    int input = 0;
    while (place >= concat->ends[input])
        input++;
    const int first = input ? concat->ends[input - 1] : 0;
    if (concat->run)
        pixel = pixel / concat->run * (concat->ends[input] - first) + place - first;
    else
        channel -= first;
    *offset = pixel * concat->pitches[input] + channel;
    return input;
}
