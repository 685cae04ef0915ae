/* epilogue.h: what a kernel does to a convolution's sums before it stores them,
 *
 *     y = clamp(curve(sum + bias) + residual, least, most),
 *
 * and which of a step's nodes that stands for: the convolution with its own residual and ReLU, an
 * activation after it, an addition after that, and a conversion to codes. */
#pragma once

#include "backend/step.h"
#include "common/host_device.h"

#include <math.h>

typedef enum {
    CVD_CURVE_NONE,
    CVD_CURVE_SWISH, /* x sigmoid(2 a x) */
    CVD_CURVE_GELU,  /* x sigmoid(2 x (a + b x^2 + c x^4)) */
    CVD_CURVE_HARD   /* x max(a x + b clipped to [0, 1], c): hard swish and leaky ReLU */
} cvd_curve_kind;

typedef struct {
    cvd_curve_kind kind;
    float a, b, c;
} cvd_curve;

enum { CVD_NO_VALUE = -1 };

typedef struct {
    cvd_curve curve;
    float least, most;    /* infinite without a clamp */
    int residual, output; /* the step's values; residual may be CVD_NO_VALUE */
    int next_node;        /* the first that it does not stand for */
} cvd_epilogue;

/* Takes in as many of the nodes after the convolution at `index` as fit the formula. */
cvd_epilogue cvd_epilogue_at(const cvd_step *step, int index);

/* Makes the epilogue stand for the next node too: its output, and its ReLU if it has one. */
void cvd_epilogue_take(cvd_epilogue *epilogue, const cvd_node *node);

/* That convolution's numbers, with the pitches of the epilogue's residual and output. */
cvd_conv cvd_epilogue_conv(const cvd_step *step, int index, const cvd_epilogue *epilogue);

/* Whether the whole step is one convolution and its epilogue. */
bool cvd_step_is_conv_and_epilogue(const cvd_step *step);

/* The hardware's tanh is one instruction and good to 11 bits or more, which fp32 cannot use. The
 * precise form is within about 3e-7, and needs far fewer registers than tanhf. */
CVD_HOST_DEVICE float cvd_curve_tanh(float x, bool precise)
{
#ifdef __CUDA_ARCH__
    if (!precise) {
        asm("tanh.approx.f32 %0, %0;" : "+f"(x));
        return x;
    }
    x *= 2.88539008F; /* 2 / ln 2 */
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    x += 1;
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return fmaf(x, -2, 1);
#else
    (void)precise;
    return tanhf(x);
#endif
}

/* kind is curve->kind, given apart so that a kernel can put its switch outside its loop. */
CVD_HOST_DEVICE float cvd_curve_value(cvd_curve_kind kind, const cvd_curve *curve, float x,
                                      bool precise)
{
    const float half_x = 0.5F * x;
    if (kind == CVD_CURVE_SWISH)
        return fmaf(half_x, cvd_curve_tanh(curve->a * x, precise), half_x);
    if (kind == CVD_CURVE_GELU) {
        const float square = fminf(x * x, 49); /* beyond, the polynomial turns back */
        const float slope = fmaf(fmaf(curve->c, square, curve->b), square, curve->a);
        return fmaf(half_x, cvd_curve_tanh(slope * x, precise), half_x);
    }
    if (kind == CVD_CURVE_HARD)
        return x * fmaxf(fminf(fmaf(curve->a, x, curve->b), 1), curve->c);
    return x;
}
