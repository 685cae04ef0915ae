/* The indirect GEMM through volumes: the kernel reads the input where it lies. */
#include "backend/volume.h"
#include "cpu/conv/gemm.h"

#include <string.h>

enum { FEW_CHANNELS = 16, SHORTEST_ROW_FLOATS = 8 };

static const double pointer_s = 1e-9;

/* Neighbours in a line have the same planes and rows, which spares them the divisions. */
static void next_box(const cvd_conv *conv, int64_t pixel, int *q, cvd_tap_box *box)
{
    *q = *q + 1 < conv->q ? *q + 1 : 0;
    if (*q == 0)
        *box = cvd_box_at(conv, pixel);
    else
        box->columns = cvd_taps_inside(*q * conv->stride_w - conv->pad_left, conv->s,
                                       conv->dilation_w, conv->w);
}

static bool is_whole(const cvd_conv *conv, const cvd_tap_box *box)
{
    return box->planes.count == conv->t && box->rows.count == conv->r &&
           box->columns.count == conv->s;
}

static void point_at_taps(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                          const float **pieces)
{
    (void)scratch;
    const cvd_conv conv = gemm->layer.conv; /* a copy: no store aliases it */
    const int64_t taps = cvd_conv_taps(&conv), across = (int64_t)conv.dilation_w * conv.x_pitch;
    cvd_tap_box box = cvd_box_at(&conv, first);
    for (int q = (int)(first % conv.q); count > 0; count--, pieces += taps) {
        for (int64_t tap = is_whole(&conv, &box) ? taps : 0; tap < taps; tap++)
            pieces[tap] = gemm->zeros;
        for (int i = 0; i < box.planes.count; i++)
            for (int j = 0; j < box.rows.count; j++) {
                const int64_t at = cvd_box_pixel(&conv, &box, i, j) * conv.x_pitch;
                const int64_t tap = cvd_box_tap(&conv, &box, i, j);
                for (int s = 0; s < box.columns.count; s++)
                    pieces[tap + s] = gemm->layer.x + at + s * across;
            }
        next_box(&conv, ++first, &q, &box);
    }
}

/* Copies the box's part of one of its rows to where that lies in a row of taps. */
static void copy_row(const cvd_conv *conv, const cvd_tap_box *box, const float *x, int64_t pixel,
                     float *row)
{
    float *to = row + (int64_t)box->columns.first * conv->c;
    for (int s = 0; s < box->columns.count; s++, pixel += conv->dilation_w)
        for (int c = 0; c < conv->c; c++)
            *to++ = x[pixel * conv->x_pitch + c];
}

/* A filter row's taps lie side by side in a dense volume, so one pointer serves them all. Only rows
 * that reach into the padding are copied. */
static void point_at_rows(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                          const float **pieces)
{
    const cvd_conv conv = gemm->layer.conv;
    const int64_t rows = gemm->source.pieces;
    cvd_tap_box box = cvd_box_at(&conv, first);
    for (int q = (int)(first % conv.q); count > 0; count--, pieces += rows) {
        for (int64_t row = is_whole(&conv, &box) ? rows : 0; row < rows; row++)
            pieces[row] = gemm->zeros;
        for (int i = 0; i < box.planes.count; i++)
            for (int j = 0; j < box.rows.count; j++) {
                const int64_t pixel = cvd_box_pixel(&conv, &box, i, j);
                const int row = (box.planes.first + i) * conv.r + box.rows.first + j;
                if (box.columns.count == conv.s) {
                    pieces[row] = gemm->layer.x + pixel * conv.c;
                    continue;
                }
                memset(scratch, 0, (size_t)gemm->piece_floats * sizeof *scratch);
                copy_row(&conv, &box, gemm->layer.x, pixel, scratch);
                pieces[row] = scratch;
                scratch += gemm->piece_floats;
            }
        next_box(&conv, ++first, &q, &box);
    }
}

/* Where even a row is only a few floats, pointers cost more than copying the whole window. */
static void copy_windows(const cvd_gemm *gemm, int64_t first, int64_t count, float *scratch,
                         const float **pieces)
{
    const cvd_conv conv = gemm->layer.conv;
    cvd_tap_box box = cvd_box_at(&conv, first);
    for (int q = (int)(first % conv.q); count > 0; count--, scratch += gemm->piece_floats) {
        if (!is_whole(&conv, &box))
            memset(scratch, 0, (size_t)gemm->piece_floats * sizeof *scratch);
        for (int i = 0; i < box.planes.count; i++)
            for (int j = 0; j < box.rows.count; j++) {
                const int64_t tap = cvd_box_tap(&conv, &box, i, j) - box.columns.first;
                copy_row(&conv, &box, gemm->layer.x, cvd_box_pixel(&conv, &box, i, j),
                         scratch + tap * conv.c);
            }
        *pieces++ = scratch;
        next_box(&conv, ++first, &q, &box);
    }
}

static cvd_gemm_source source(const cvd_conv *conv)
{
    const int64_t taps = cvd_conv_taps(conv), rows = taps / conv->s;
    const bool few = conv->c < FEW_CHANNELS && conv->groups == 1;
    if (few && (int64_t)conv->s * conv->c < SHORTEST_ROW_FLOATS)
        return (cvd_gemm_source){1, taps * conv->c, (double)taps * pointer_s, copy_windows};
    if (few && conv->x_pitch == conv->c && conv->dilation_w == 1)
        return (cvd_gemm_source){rows, taps * conv->c, (double)rows * pointer_s, point_at_rows};
    return (cvd_gemm_source){taps, 0, (double)taps * pointer_s, point_at_taps};
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return conv.groups > 1 && cvd_conv_is_depthwise(&conv)
               ? "a depthwise convolution is no matrix product"
               : cvd_gemm_refusal(step, source);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    return cvd_gemm_configs(step, device, source, out);
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    return cvd_gemm_bind(state, step, config, binding, source, err);
}

const cvd_algorithm cvd_cpu_indirect_gemm3d = {
    .name = "indirect_gemm3d",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV3D,
    .in_place = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(cvd_gemm),
    .bind = bind,
    .run = cvd_gemm_run,
    .offer = cvd_offer_conv3d_activation,
};
