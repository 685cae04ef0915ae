/* cases.h: steps for tests, written briefly. */
#pragma once

#include "backend/step.h"

typedef enum {
    PITCH_ALIGNED, /* as cvd_tensor_view pads them */
    PITCH_STEM,    /* likewise, but the input is dense */
    PITCH_WIDE,    /* multiples of 16 bytes with room to spare, and unlike for each tensor */
    PITCH_DENSE,   /* the channel count */
    PITCH_ODD      /* an odd number above the channel count */
} pitch_rule;

typedef enum { RESIDUAL_NONE, RESIDUAL_OWN, RESIDUAL_IS_INPUT } residual_rule;

/* A 0 in size, stride, dilation or groups stands for 1. */
typedef struct {
    const char *why; /* what the row could break */
    int in[4];       /* N, C, H, W */
    int k;
    int size[2], stride[2], dilation[2];
    int pad[4]; /* top, left, bottom, right */
    int groups;
    int pool[3];       /* size, stride and padding of a max pool that follows, as a second node */
    cvd_function then; /* an activation that follows as a node of its own, unless it is a copy */
    struct {
        residual_rule other; /* of an addition that follows that activation */
        bool relu, swapped;  /* swapped: the other tensor is its first input */
    } add;
    struct {
        int c; /* of a 1x1 convolution that comes before all else, and gives `in` */
        bool relu;
        cvd_function then;
    } expand;
    struct {
        int k; /* of a 1x1 convolution that follows those */
        bool residual, relu;
        cvd_function then;
    } pointwise;
    cvd_op op;
    residual_rule residual; /* also the second input of a sum */
    pitch_rule pitch;
    bool relu, count_padding;
    bool gated; /* a product with a number per image and channel comes before all else */
    bool large; /* too slow for a CPU in every run */
} step_case;

static inline bool case_starts_with_conv(const step_case *row)
{
    return row->op == CVD_OP_CONV && !row->gated;
}

extern const step_case step_cases[];
extern const size_t step_case_count;

/* Steps of the operators with a loop nest, from the layers that graph/build makes. */
extern const size_t nest_case_count;
const char *nest_case_why(size_t index);
/* Gives the number of steps, whose weight pointers are NULL. */
enum { MAX_NEST_STEPS = 64 };
int nest_case_steps(size_t index, cvd_precision precision, cvd_step out[MAX_NEST_STEPS]);

/* Its weight pointers are NULL. */
cvd_step case_step(const step_case *row, cvd_precision precision);

/* A valid row, the same for the same seed. */
step_case random_case(uint64_t seed);
/* Likewise, of a depthwise convolution with a 1x1 before it, after it or both. */
step_case random_chain(uint64_t seed);
