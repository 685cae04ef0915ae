/* epilogue.h: backend/epilogue.h on the GPU: which epilogues its kernels fuse, and the arguments
 * that they take for one. */
#pragma once

#include "backend/epilogue.h"
#include "common/host_device.h"

#include <math.h>

/* The activations that fused kernels have, as three formulas of a few instructions each. */
typedef enum {
    CVD_FAST_NONE,
    CVD_FAST_SWISH, /* x sigmoid(2 a x) */
    CVD_FAST_GELU,  /* x sigmoid(2 x (a + b x^2 + c x^4)) */
    CVD_FAST_HARD   /* x max(a x + b clipped to [0, 1], c): hard swish and leaky ReLU */
} cvd_fast_kind;

typedef struct {
    cvd_fast_kind kind;
    float a, b, c;
} cvd_fast_activation;

typedef struct {
    cvd_fast_activation activation;
    float least, most;
} cvd_epilogue_args;

/* The epilogue of the convolution at `index`, for the kernels that have the fast activations. */
cvd_epilogue cvd_gpu_epilogue_at(const cvd_step *step, int index);

/* Whether the whole step is one convolution and such an epilogue. */
bool cvd_step_is_conv_and_epilogue(const cvd_step *step);

cvd_epilogue_args cvd_epilogue_args_of(const cvd_epilogue *epilogue);

/* The hardware's tanh is one instruction and good to 11 bits or more, which fp32 cannot use. The
 * precise form is within about 3e-7, and needs far fewer registers than tanhf. */
CVD_HOST_DEVICE float cvd_fast_tanh(float x, bool precise)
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

/* `kind` is f->kind, passed separately so that a kernel can branch outside its loop. */
CVD_HOST_DEVICE float cvd_fast_value(cvd_fast_kind kind, const cvd_fast_activation *f, float x,
                                     bool precise)
{
    const float half_x = 0.5F * x;
    if (kind == CVD_FAST_SWISH)
        return fmaf(half_x, cvd_fast_tanh(f->a * x, precise), half_x);
    if (kind == CVD_FAST_GELU) {
        const float square = fminf(x * x, 49); /* beyond, the polynomial turns back */
        const float slope = fmaf(fmaf(f->c, square, f->b), square, f->a);
        return fmaf(half_x, cvd_fast_tanh(slope * x, precise), half_x);
    }
    if (kind == CVD_FAST_HARD)
        return x * fmaxf(fminf(fmaf(f->a, x, f->b), 1), f->c);
    return x;
}

/* A quantised epilogue stages this many filters at a time in shared memory, a row per pixel. */
enum { CVD_QUANT_BAND = 64 };

CVD_HOST_DEVICE int cvd_quant_row_bytes(cvd_dtype type)
{
    return type == CVD_F16 ? 2 * CVD_QUANT_BAND : CVD_QUANT_BAND;
}

/* Where the residuals start in a staging buffer, in bytes per pixel. Results overwrite them only if
 * both are equally wide, since otherwise a thread would overwrite another thread's residuals. */
CVD_HOST_DEVICE int cvd_quant_residual_start(const cvd_requantisation *requant)
{
    const int bytes = cvd_quant_row_bytes(requant->output);
    return bytes == cvd_quant_row_bytes(requant->residual) ? 0 : bytes;
}

CVD_HOST_DEVICE int cvd_quant_buffer_bytes(const cvd_requantisation *requant, int pixels)
{
    return pixels * (cvd_quant_residual_start(requant) + cvd_quant_row_bytes(requant->residual));
}
