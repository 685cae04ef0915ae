/* Converts requests' rows to the network's layout, and its outputs to dense tensors. */
#include "common/element.cuh"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/transfer.h"
}

namespace
{

enum { ROWS_PER_LAUNCH = 64, RGB = 3, RUN_PIXELS = 8 };

struct ingest_args {
    const uint8_t *d_rows;
    void *d_images;
    const float *d_gain, *d_bias;
    int64_t row_bytes, pixels;
    int channels, pitch;
    cvd_dtype stored;
    uint8_t types[ROWS_PER_LAUNCH];
    bool channels_last[ROWS_PER_LAUNCH];
};

/* Converts rows to the storage type, and normalises those in uint8.
 * Reads    d_rows [row][row_bytes], each dense CHW or HWC in its own type.
 * Writes   d_images [row][pixel][pitch].
 * Threads  blockIdx.y is the row; one thread per element, channel fastest. */
template <class T>
__global__ void cvd_ingest(const __grid_constant__ ingest_args a)
{
    const int row = blockIdx.y, type = a.types[row];
    const uint8_t *from = a.d_rows + row * a.row_bytes;
    CVD_FOR_EACH (i, a.pixels * a.channels) {
        int64_t pixel = i;
        const int c = cvd_divmod(&pixel, a.channels);
        const int64_t at = a.channels_last[row] ? i : c * a.pixels + pixel;
        float value;
        if (type == CVD_TYPE_UINT8)
            value = from[at] * a.d_gain[c] + a.d_bias[c];
        else if (type == CVD_TYPE_FLOAT16)
            value = reinterpret_cast<const half *>(from)[at];
        else
            value = reinterpret_cast<const float *>(from)[at];
        static_cast<T *>(a.d_images)[(row * a.pixels + pixel) * a.pitch + c] = T(value);
    }
}

/* cvd_ingest for rows and tensors of any type. */
__global__ void cvd_ingest_typed(const __grid_constant__ ingest_args a)
{
    const int image = blockIdx.y;
    const cvd_transfer_layout layout = {a.stored, a.channels, a.pixels, a.pitch};
    const cvd_row row = {a.d_rows + image * a.row_bytes, cvd_type(a.types[image]),
                         a.channels_last[image]};
    CVD_FOR_EACH (i, a.pixels * a.channels)
        cvd_ingest_element(&layout, a.d_images, image, &row, a.d_gain, a.d_bias, i);
}

/* A run's values, channel fastest, from three loads. */
template <class Source>
CVD_DEVICE void load_run(float (&values)[RGB * RUN_PIXELS], const ingest_args &a, int row,
                         int64_t run)
{
    const bool interleaved = a.channels_last[row];
    float parts[RGB][RUN_PIXELS];
#pragma unroll
    for (int i = 0; i < RGB; i++)
        cvd_load<Source>(parts[i], a.d_rows + row * a.row_bytes,
                         interleaved ? (run * RGB + i) * RUN_PIXELS
                                     : i * a.pixels + run * RUN_PIXELS);
#pragma unroll
    for (int i = 0; i < RGB * RUN_PIXELS; i++)
        values[i] = interleaved ? parts[i / RUN_PIXELS][i % RUN_PIXELS] : parts[i % RGB][i / RGB];
}

/* cvd_ingest with vector accesses.
 * Threads  blockIdx.y is the row; one thread per RUN_PIXELS pixels.
 * Needs    dense images of three channels and a multiple of RUN_PIXELS pixels. */
template <class T>
__global__ void cvd_ingest_rgb(const __grid_constant__ ingest_args a)
{
    const int row = blockIdx.y, type = a.types[row];
    CVD_FOR_EACH (run, a.pixels / RUN_PIXELS) {
        float values[RGB * RUN_PIXELS];
        if (type == CVD_TYPE_UINT8) {
            load_run<uint8_t>(values, a, row, run);
#pragma unroll
            for (int i = 0; i < RGB * RUN_PIXELS; i++)
                values[i] = values[i] * a.d_gain[i % RGB] + a.d_bias[i % RGB];
        } else if (type == CVD_TYPE_FLOAT16) {
            load_run<half>(values, a, row, run);
        } else {
            load_run<float>(values, a, row, run);
        }
        const auto *parts = reinterpret_cast<const float(*)[RUN_PIXELS]>(values);
#pragma unroll
        for (int i = 0; i < RGB; i++)
            cvd_store<T>(a.d_images, (row * a.pixels + run * RUN_PIXELS) * RGB + i * RUN_PIXELS,
                         parts[i]);
    }
}

struct egress_args {
    const void *d_images;
    float *results;
    int64_t elements;
    int channels, pixels, pitch;
};

/* Converts outputs to fp32, channels first.
 * Reads    d_images [row][pixel][pitch].
 * Writes   results [row][channel][pixel], in pinned host memory, which spares a separate copy.
 * Threads  one per result, so that the writes cross the bus in whole lines. */
template <class T>
__global__ void cvd_egress(const egress_args a)
{
    CVD_FOR_EACH (i, a.elements) {
        int64_t row = i;
        const int pixel = cvd_divmod(&row, a.pixels), c = cvd_divmod(&row, a.channels);
        a.results[i] =
            float(static_cast<const T *>(a.d_images)[(row * a.pixels + pixel) * a.pitch + c]);
    }
}

/* cvd_egress for tensors and results of any type. */
__global__ void cvd_egress_typed(const cvd_transfer_layout layout, const void *d_images,
                                 cvd_type type, void *results, int64_t elements)
{
    CVD_FOR_EACH (i, elements)
        cvd_egress_element(&layout, d_images, type, results, i);
}

} // namespace

cvd_status cvd_cuda_ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                           int count, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(stream->device, err));
    const cudaStream_t handle = cvd_cuda_handle(stream);
    const cvd_view &view = target->view;
    ingest_args args = {.d_gain = target->d_pixel_gain,
                        .d_bias = target->d_pixel_bias,
                        .row_bytes = int64_t(cvd_row_capacity_bytes(&view)),
                        .pixels = view.dims[CVD_H] * view.dims[CVD_W],
                        .channels = int(view.dims[CVD_C]),
                        .pitch = int(view.strides[CVD_W]),
                        .stored = view.type};
    const int64_t elements = args.pixels * args.channels;
    const int64_t image_bytes = view.strides[CVD_N] * int64_t(cvd_dtype_bytes(view.type));
    const bool typed = !cvd_ingests_pixels(&view, rows, count);
    const bool in_runs =
        !typed && args.channels == RGB && args.pitch == RGB && args.pixels % RUN_PIXELS == 0;
    const auto kernel = typed     ? cvd_ingest_typed
                        : in_runs ? CVD_KERNEL_FOR(cvd_ingest_rgb, view.type)
                                  : CVD_KERNEL_FOR(cvd_ingest, view.type);
    const unsigned blocks = cvd_blocks_for(cvd_ceil_div(elements, in_runs ? RGB * RUN_PIXELS : 4));

    for (int first = 0; first < count; first += ROWS_PER_LAUNCH) {
        const int batch = int(cvd_min(ROWS_PER_LAUNCH, count - first));
        uint8_t *d_rows = static_cast<uint8_t *>(target->d_staging) + first * args.row_bytes;
        for (int i = 0; i < batch; i++) {
            const cvd_row &row = rows[first + i];
            args.types[i] = uint8_t(row.type);
            args.channels_last[i] = row.channels_last;
            CVD_TRY(cvd_cuda(err,
                             cudaMemcpyAsync(d_rows + i * args.row_bytes, row.data,
                                             elements * cvd_type_bytes(row.type),
                                             cudaMemcpyHostToDevice, handle),
                             "upload a row"));
        }
        args.d_rows = d_rows;
        args.d_images = static_cast<uint8_t *>(target->d_data) + first * image_bytes;
        kernel<<<dim3(blocks, batch), CVD_BLOCK_THREADS, 0, handle>>>(args);
        CVD_TRY(cvd_cuda(err, cudaGetLastError(), "convert the input"));
    }
    return CVD_OK;
}

cvd_status cvd_cuda_egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                           cvd_type type, void *to, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(stream->device, err));
    const int64_t pixels = view->dims[CVD_H] * view->dims[CVD_W];
    const egress_args args = {d_data,
                              static_cast<float *>(to),
                              count * pixels * view->dims[CVD_C],
                              int(view->dims[CVD_C]),
                              int(pixels),
                              int(view->strides[CVD_W])};
    const unsigned blocks = cvd_blocks_for(args.elements);
    const cudaStream_t handle = cvd_cuda_handle(stream);
    if (type == CVD_TYPE_FLOAT && view->type != CVD_I64) {
        const auto kernel = CVD_KERNEL_FOR(cvd_egress, view->type);
        kernel<<<blocks, CVD_BLOCK_THREADS, 0, handle>>>(args);
    } else {
        cvd_egress_typed<<<blocks, CVD_BLOCK_THREADS, 0, handle>>>(cvd_transfer_layout_of(view),
                                                                   d_data, type, to, args.elements);
    }
    return cvd_cuda(err, cudaGetLastError(), "convert the output");
}
