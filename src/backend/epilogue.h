/* epilogue.h: what a kernel does to a convolution's sums before it stores them, on every backend
 * and in every precision:
 *
 *     y = requantise(clamp(activation(sum + bias) + residual, least, most))
 *
 * or, with residual_first, the same with the residual added before the activation. NaN passes
 * through. An epilogue stands for a run of a step's nodes: the convolution with its own residual
 * and ReLU, then an activation, an addition and a conversion to 8 bits, each of them optional. */
#pragma once

#include "backend/step.h"

enum { CVD_NO_VALUE = -1 };

typedef struct {
    const float *bias;       /* one per filter, borrowed from the graph */
    cvd_function activation; /* CVD_FN_COPY if there is none; a ReLU or a clip is the clamp */
    float least, most;       /* infinite without a clamp */
    int residual, output;    /* values of the step; residual may be CVD_NO_VALUE */
    bool residual_first;
    int next_node; /* the first node that it does not stand for */
} cvd_epilogue;

/* What a family of kernels can fuse, beyond the convolution's own residual and ReLU. */
typedef struct {
    bool (*has_activation)(cvd_function function, cvd_precision precision); /* NULL for none */
    /* The kernels apply the activation last, so it may follow a residual but not lead to a ReLU.
     * Otherwise they apply it first, and the reverse holds. */
    bool activation_last;
    bool adds;      /* an addition that is a node of its own */
    bool quantises; /* a conversion to 8 bits that is a node of its own */
} cvd_epilogue_rules;

/* The epilogue of the node at `index`, with as many of the following nodes as the rules allow. */
cvd_epilogue cvd_epilogue_match(const cvd_step *step, int index, cvd_epilogue_rules rules);

/* Makes the epilogue stand for the next node too, by taking over its output and its ReLU. */
void cvd_epilogue_take(cvd_epilogue *epilogue, const cvd_node *node);

/* The convolution at `index`, with the pitches of the epilogue's residual and output. */
cvd_conv cvd_epilogue_conv(const cvd_step *step, int index, const cvd_epilogue *epilogue);

static inline bool cvd_epilogue_activates(const cvd_epilogue *epilogue)
{
    return epilogue->activation.kind != CVD_FN_COPY;
}

/* An epilogue's constants in units of the output's scale, for a step with 8-bit tensors:
 *
 *     y = round(clamp(activation(s * before_activation) * after_activation + r * residual_gain))
 *
 * where s is the real value of sum + bias, and r is the residual's stored element. The output and
 * the residual may each be quantised or floats. */
typedef struct {
    cvd_dtype output, residual; /* without a residual, both are the output's type */
    float before_activation, after_activation, residual_gain;
    float least, most;
    bool clamps;    /* false where the rounding saturates at those bounds anyway */
    bool e4m3_relu; /* the rounding to E4M3 must turn negative numbers into 0 */
    /* Input, residual and output are all uint8 or all E4M3, and the only activation is a ReLU,
     * which uint8 implies. No scale changes that, so it may decide which kernels are offered. */
    bool relu_only;
} cvd_requantisation;

/* `input` is the type of the convolution's input. Needs an epilogue without residual_first. */
cvd_requantisation cvd_epilogue_requantisation(const cvd_step *step, const cvd_epilogue *epilogue,
                                               cvd_dtype input);
