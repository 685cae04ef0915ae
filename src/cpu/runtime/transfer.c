/* Requests' rows into tensors, and tensors into replies. An item is one line of one image. */
#include "cpu/runtime/runtime.h"

#include "backend/transfer.h"

typedef struct {
    const cvd_ingest_target *target;
    const cvd_row *rows;
} ingestion;

/* One channel of one line: `width` elements of the row, `stride` apart, from `first` on. */
static void ingest_channel(const cvd_ingest_target *target, const cvd_row *row, int64_t channel,
                           int64_t first, int64_t stride, float *to)
{
    const int64_t width = target->view.dims[CVD_W], pitch = target->view.strides[CVD_W];
    switch (row->type) {
    case CVD_TYPE_FLOAT:
        for (int64_t w = 0; w < width; w++)
            to[w * pitch] = ((const float *)row->data)[first + w * stride];
        break;
    case CVD_TYPE_FLOAT16:
        for (int64_t w = 0; w < width; w++)
            to[w * pitch] = cvd_half_to_float(((const cvd_half *)row->data)[first + w * stride]);
        break;
    default: {
        const float gain = target->d_pixel_gain[channel], bias = target->d_pixel_bias[channel];
        for (int64_t w = 0; w < width; w++)
            to[w * pitch] = (float)((const uint8_t *)row->data)[first + w * stride] * gain + bias;
        break;
    }
    }
}

static void ingest_lines(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const ingestion *job = context;
    const cvd_view *view = &job->target->view;
    const int64_t channels = view->dims[CVD_C], height = view->dims[CVD_H];
    const int64_t width = view->dims[CVD_W];
    for (int64_t line = first; line < end; line++) {
        const cvd_row *row = &job->rows[line / height];
        const int64_t h = line % height;
        float *to = (float *)job->target->d_data + line * view->strides[CVD_H];
        for (int64_t c = 0; c < channels; c++) {
            if (row->channels_last)
                ingest_channel(job->target, row, c, h * width * channels + c, channels, to + c);
            else
                ingest_channel(job->target, row, c, (c * height + h) * width, 1, to + c);
        }
    }
}

static void ingest_typed_lines(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const ingestion *job = context;
    const cvd_ingest_target *target = job->target;
    const cvd_transfer_layout layout = cvd_transfer_layout_of(&target->view);
    const int64_t height = target->view.dims[CVD_H];
    const int64_t length = target->view.dims[CVD_W] * layout.channels;
    for (int64_t line = first; line < end; line++)
        for (int64_t i = 0; i < length; i++)
            cvd_ingest_element(&layout, target->d_data, line / height, &job->rows[line / height],
                               target->d_pixel_gain, target->d_pixel_bias,
                               line % height * length + i);
}

cvd_status cvd_cpu_ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                          int count, cvd_error *err)
{
    (void)err;
    const cvd_view *view = &target->view;
    cvd_cpu_loop(stream, count * view->dims[CVD_H], view->strides[CVD_H],
                 cvd_ingests_pixels(view, rows, count) ? ingest_lines : ingest_typed_lines,
                 &(ingestion){target, rows});
    return CVD_OK;
}

typedef struct {
    const cvd_view *view;
    const float *from;
    float *to;
    int64_t image_pitch;
} transposition;

static void transpose_lines(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const transposition *job = context;
    const cvd_view *view = job->view;
    const int64_t height = view->dims[CVD_H], width = view->dims[CVD_W];
    for (int64_t line = first; line < end; line++) {
        const float *from = job->from + line * view->strides[CVD_H];
        float *to = job->to + line / height * job->image_pitch + line % height * width;
        for (int64_t c = 0; c < view->dims[CVD_C]; c++)
            for (int64_t w = 0; w < width; w++)
                to[c * height * width + w] = from[w * view->strides[CVD_W] + c];
    }
}

void cvd_cpu_to_planes(cvd_stream *stream, const cvd_view *view, const float *from, int64_t count,
                       float *to, int64_t image_pitch)
{
    cvd_cpu_loop(stream, count * view->dims[CVD_H], view->strides[CVD_H], transpose_lines,
                 &(transposition){view, from, to, image_pitch});
}

typedef struct {
    cvd_transfer_layout layout;
    const void *from;
    cvd_type type;
    void *to;
} conversion;

static void convert_elements(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const conversion *job = context;
    for (int64_t i = first; i < end; i++)
        cvd_egress_element(&job->layout, job->from, job->type, job->to, i);
}

cvd_status cvd_cpu_egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                          cvd_type type, void *to, cvd_error *err)
{
    (void)err;
    const cvd_transfer_layout layout = cvd_transfer_layout_of(view);
    const int64_t elements = layout.channels * layout.pixels;
    if (view->type == CVD_F32 && type == CVD_TYPE_FLOAT)
        cvd_cpu_to_planes(stream, view, d_data, count, to, elements);
    else
        cvd_cpu_loop(stream, count * elements, 1, convert_elements,
                     &(conversion){layout, d_data, type, to});
    return CVD_OK;
}
