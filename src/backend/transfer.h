/* transfer.h: ingest and egress for every pair of types, one element at a time, for all backends.
 * Each backend has faster code of its own for floats and pixels. */
#pragma once

#include "backend/device.h"
#include "backend/portable/portable.h"
#include "graph/dense.h"

/* What a transfer needs of a view. */
typedef struct {
    cvd_dtype type;
    int64_t channels, pixels, pitch;
} cvd_transfer_layout;

static inline cvd_transfer_layout cvd_transfer_layout_of(const cvd_view *view)
{
    const cvd_transfer_layout layout = {
        view->type, view->dims[CVD_C], view->dims[CVD_H] * view->dims[CVD_W], view->strides[CVD_W]};
    return layout;
}

/* Whether those rows and that view suit a backend's own ingest. */
static inline bool cvd_ingests_pixels(const cvd_view *view, const cvd_row *rows, int count)
{
    for (int i = 0; i < count; i++)
        if (!cvd_type_holds_pixels(rows[i].type))
            return false;
    return view->type != CVD_I64;
}

/* Converts the element of a row that is i-th with channels fastest, into one image of d_images. */
CVD_EVERYWHERE void cvd_ingest_element(const cvd_transfer_layout *layout, void *d_images,
                                       int64_t image, const cvd_row *row, const float *d_gain,
                                       const float *d_bias, int64_t i)
{
    const int64_t pixel = i / layout->channels, c = i % layout->channels;
    const int64_t from = row->channels_last ? i : c * layout->pixels + pixel;
    const int64_t to = (image * layout->pixels + pixel) * layout->pitch + c;
    if (layout->type == CVD_I64 && row->type != CVD_TYPE_FLOAT && row->type != CVD_TYPE_FLOAT16) {
        ((int64_t *)d_images)[to] = cvd_dense_integer(row->data, row->type, from);
        return;
    }
    const float value = cvd_dense_float(row->data, row->type, from);
    cvd_write_float(d_images, layout->type, to,
                    row->type == CVD_TYPE_UINT8 ? value * d_gain[c] + d_bias[c] : value,
                    CVD_ACTIVATION_NONE);
}

/* Writes element i of dense [N][C][H][W]. */
CVD_EVERYWHERE void cvd_egress_element(const cvd_transfer_layout *layout, const void *d_images,
                                       cvd_type type, void *to, int64_t i)
{
    const int64_t plane = i / layout->pixels;
    const int64_t pixel = plane / layout->channels * layout->pixels + i % layout->pixels;
    const int64_t from = pixel * layout->pitch + plane % layout->channels;
    if (layout->type == CVD_I64)
        cvd_dense_put_integer(to, type, i, ((const int64_t *)d_images)[from]);
    else
        cvd_dense_put_float(to, type, i, cvd_read_float(d_images, layout->type, from));
}
