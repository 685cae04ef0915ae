#include "conv/hopper/unfolded/tiling.h"

#include "base/arith.h"

enum { MOST_CHANNELS = 8, MOST_UNFOLDED_CHANNELS = 256, SECTOR_BYTES = 32 };

static cvd_unfolding describe_copy(const cvd_conv *conv, cvd_dtype type)
{
    const int channels = conv->c * conv->t * conv->s;
    return (cvd_unfolding){
        .conv = *conv,
        .channels = channels,
        .pitch = (int)cvd_round_up(channels, SECTOR_BYTES / (int64_t)cvd_dtype_bytes(type)),
        .pixels = conv->n * conv->h * conv->q,
        .q = cvd_divisor_make(conv->q),
        .h = cvd_divisor_make(conv->h),
        .o = cvd_divisor_make(conv->o),
        .t = cvd_divisor_make(conv->t),
        .s = cvd_divisor_make(conv->s)};
}

void cvd_step_unfolded(const cvd_step *step, cvd_unfolded *out)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_dtype type = cvd_precision_storage(step->precision);
    out->copy = describe_copy(&conv, type);
    out->flat = *step;
    cvd_node *node = &out->flat.nodes[0];
    for (int v = 0; v < step->value_count; v++) {
        cvd_view *view = &out->flat.values[v].view;
        *view =
            v == node->inputs[0]
                ? cvd_view_make(type, conv.n, out->copy.channels, conv.h, conv.q, out->copy.pitch)
                : cvd_view_make(type, conv.n, conv.k, conv.p, conv.q, view->strides[CVD_W]);
    }
    cvd_window *window = &node->operation.conv.window;
    node->operation.op = CVD_OP_CONV;
    window->size[1] = window->stride[1] = window->dilation[1] = 1;
    window->pad_before[1] = window->pad_after[1] = 0;
    cvd_step_fused_gemm(&out->flat, &out->gemm);
    out->gemm.sources[0].unfolded_taps = conv.s;
}

const char *cvd_unfolded_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_fused_gemm gemm;
    if (!cvd_step_fused_gemm(step, &gemm))
        return "runs what amounts to one matrix product";
    const cvd_conv *conv = &gemm.sources[0].conv;
    if (conv->c > MOST_CHANNELS || conv->groups != 1 || conv->residual_pitch)
        return "takes up to 8 channels, with no groups and no residual";
    if ((int64_t)conv->c * conv->t * conv->s > MOST_UNFOLDED_CHANNELS)
        return "unfolds into at most 256 channels";
    if ((int64_t)conv->n * conv->h * conv->q > INT32_MAX)
        return "counts pixels in 31 bits";
    cvd_unfolded layer;
    cvd_step_unfolded(step, &layer);
    return cvd_igemm_refusal(&layer.flat, gpu, CVD_IGEMM_IM2COL);
}

size_t cvd_unfolded_configs(const cvd_step *step, const cvd_gpu *gpu,
                            cvd_config out[CVD_MAX_CONFIGS])
{
    cvd_unfolded layer;
    cvd_step_unfolded(step, &layer);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    const size_t bytes = cvd_view_bytes(cvd_node_input(&layer.flat, &layer.flat.nodes[0], 0));
    for (cvd_igemm_mainloop mainloop = CVD_IGEMM_IM2COL; mainloop <= CVD_IGEMM_HALO; mainloop++) {
        if (cvd_igemm_refusal(&layer.flat, gpu, mainloop))
            continue;
        cvd_config all[CVD_MAX_CONFIGS];
        const size_t count = cvd_igemm_configs(&layer.flat, gpu, mainloop, all);
        for (size_t i = 0; i < count; i++) {
            all[i].workspace_bytes = bytes;
            all[i].estimate_s += cvd_gpu_streaming_s(2 * (double)bytes);
            cvd_config_rank(&list, &all[i]);
        }
    }
    return list.count;
}
