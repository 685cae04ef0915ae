/* Convolution through cuFFT: tiles become planes, whose spectra are multiplied by those of the
 * filters and transformed back. */
#include "common/relu_epilogue.cuh"
#include "conv/fft/cufft_api.h"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "conv/fft/tiling.h"
}

#include <cstdio>
#include <cstring>

namespace
{

enum { SIDE = 32, TURN = CVD_BLOCK_THREADS / SIDE, TILES_AT_ONCE = 4, FILTERS_AT_ONCE = 4 };

struct fft_args {
    const void *d_x;
    const float2 *d_weights;
    float *d_planes;
    float2 *d_spectra, *d_products;
    cvd_relu_epilogue epilogue;
    int64_t first_tile, tiles; /* of this slice */
    cvd_fft_tiling tiling;
};

/* A block's 32 x 32 square of the transposition between channels-last and planes. */
struct square {
    int first_place, first_channel;
    int64_t tile, n;
    int p, q; /* the tile's first output */
};

__host__ __device__ int squares_along(int count)
{
    return (count + SIDE - 1) / SIDE;
}

CVD_DEVICE square block_square(const fft_args &a, int places, int channels)
{
    square at;
    at.tile = blockIdx.x;
    at.first_channel = cvd_divmod(&at.tile, squares_along(channels)) * SIDE;
    at.first_place = cvd_divmod(&at.tile, squares_along(places)) * SIDE;
    at.n = a.first_tile + at.tile;
    at.q = cvd_divmod(&at.n, a.tiling.across.tiles) * a.tiling.across.outputs;
    at.p = cvd_divmod(&at.n, a.tiling.down.tiles) * a.tiling.down.outputs;
    return at;
}

/* Transposes tiles of the input into planes, a square per block.
 * Reads    d_x [N][H][W][pitch]; pixels outside the image count as zero.
 * Writes   d_planes [tile][C][plane]. */
__global__ void cvd_fft_gather(const fft_args a)
{
    __shared__ float values[SIDE][SIDE + 1];
    const cvd_fft_tiling &tiling = a.tiling;
    const cvd_conv &conv = tiling.conv;
    const square at = block_square(a, tiling.plane, conv.c);
    const int lane = threadIdx.x % SIDE, warp = threadIdx.x / SIDE;
    cvd_await_inputs();
#pragma unroll
    for (int turn = 0; turn < SIDE; turn += TURN) {
        const int place = at.first_place + turn + warp, c = at.first_channel + lane;
        const int h = at.p - conv.pad_top + place / tiling.across.size;
        const int w = at.q - conv.pad_left + place % tiling.across.size;
        const int64_t index = ((at.n * conv.h + h) * conv.w + w) * conv.x_pitch + c;
        const bool inside = c < conv.c && h >= 0 && h < conv.h && w >= 0 && w < conv.w;
        values[turn + warp][lane] = inside ? cvd_load_any(a.d_x, index, a.epilogue.type) : 0;
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < SIDE; turn += TURN) {
        const int place = at.first_place + lane, c = at.first_channel + turn + warp;
        if (c < conv.c && place < tiling.plane)
            a.d_planes[(at.tile * conv.c + c) * tiling.plane + place] = values[lane][turn + warp];
    }
}

/* Multiplies spectra and sums over the channels of a group.
 * Reads    d_spectra [tile][C][spectrum], d_weights [K][C / groups][spectrum].
 * Writes   d_products [tile][K][spectrum].
 * Threads  one per frequency, FILTERS filters of a group and four tiles; frequency fastest. Past
 *          the last filter or tile a thread repeats that one, and does not store. */
template <int FILTERS>
__global__ void cvd_fft_multiply(const fft_args a)
{
    const cvd_conv &conv = a.tiling.conv;
    const int channels = conv.c / conv.groups, filters = conv.k / conv.groups;
    const int64_t spectrum = a.tiling.spectrum;
    int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const int frequency = cvd_divmod(&index, a.tiling.spectrum);
    const int first_filter = cvd_divmod(&index, (filters + FILTERS - 1) / FILTERS) * FILTERS;
    const int group = cvd_divmod(&index, conv.groups), first_k = group * filters + first_filter;
    const int64_t first_tile = index * TILES_AT_ONCE;
    const int last_tile = int(a.tiles - first_tile) - 1, last_filter = filters - first_filter - 1;
    cvd_await_inputs();
    if (last_tile < 0)
        return;
    const float2 *x = a.d_spectra + (first_tile * conv.c + group * channels) * spectrum + frequency;
    const float2 *weights = a.d_weights + int64_t(first_k) * channels * spectrum + frequency;
    float2 sums[TILES_AT_ONCE][FILTERS] = {};
#pragma unroll 2
    for (int c = 0; c < channels; c++, x += spectrum, weights += spectrum)
#pragma unroll
        for (int t = 0; t < TILES_AT_ONCE; t++)
#pragma unroll
            for (int f = 0; f < FILTERS; f++) {
                const float2 u = x[min(t, last_tile) * spectrum * conv.c];
                const float2 v = weights[min(f, last_filter) * spectrum * channels];
                sums[t][f].x = fmaf(u.x, v.x, fmaf(-u.y, v.y, sums[t][f].x));
                sums[t][f].y = fmaf(u.x, v.y, fmaf(u.y, v.x, sums[t][f].y));
            }
#pragma unroll
    for (int t = 0; t < TILES_AT_ONCE; t++)
#pragma unroll
        for (int f = 0; f < FILTERS; f++)
            if (t <= last_tile && f <= last_filter)
                a.d_products[((first_tile + t) * conv.k + first_k + f) * spectrum + frequency] =
                    sums[t][f];
}

/* Transposes planes back to channels-last, a square per block.
 * Reads    d_planes [tile][K][plane], of which the top left holds outputs.
 * Writes   the output, through the epilogue. */
__global__ void cvd_fft_scatter(const fft_args a)
{
    __shared__ float values[SIDE][SIDE + 1];
    const cvd_fft_tiling &tiling = a.tiling;
    const cvd_conv &conv = tiling.conv;
    const int width = tiling.across.outputs, places = tiling.down.outputs * width;
    const square at = block_square(a, places, conv.k);
    const int lane = threadIdx.x % SIDE, warp = threadIdx.x / SIDE;
    cvd_await_inputs();
#pragma unroll
    for (int turn = 0; turn < SIDE; turn += TURN) {
        const int place = at.first_place + lane, k = at.first_channel + turn + warp;
        const int in_plane = place / width * tiling.across.size + place % width;
        if (k < conv.k && place < places)
            values[lane][turn + warp] =
                a.d_planes[(at.tile * conv.k + k) * tiling.plane + in_plane];
    }
    __syncthreads();
    for (int turn = 0; turn < SIDE; turn += TURN) {
        const int place = at.first_place + turn + warp, k = at.first_channel + lane;
        const int p = at.p + place / width, q = at.q + place % width;
        if (k < conv.k && place < places && p < conv.p && q < conv.q)
            cvd_finish_one(a.epilogue, (at.n * conv.p + p) * conv.q + q, k,
                           values[turn + warp][lane]);
    }
}

struct transform {
    cufftHandle handle;
    bool exists;
};

struct fft_state {
    fft_args args;
    transform forward, inverse;
};

cvd_status checked(cvd_error *err, cufftResult rc, const char *action)
{
    if (rc == CUFFT_SUCCESS)
        return CVD_OK;
    return cvd_fail(err, rc == CUFFT_ALLOC_FAILED ? CVD_ENOMEM : CVD_EDEVICE, "cuFFT: %s: error %d",
                    action, int(rc));
}

/* The library is opened last, so that a network without large filters never loads it. */
const char *refusal(const cvd_step *step, const cvd_device *device)
{
    if (const char *reason = cvd_refuse_fused(step, device))
        return reason;
    if (const char *reason = cvd_fft_refusal(step))
        return reason;
    return cvd_cufft() ? nullptr : "cuFFT is not installed";
}

size_t configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    /* Another release of the library may give other bits. */
    int version = 0;
    cvd_cufft()->GetVersion(&version);
    const size_t count = cvd_fft_configs(step, out);
    for (size_t i = 0; i < count; i++) {
        const size_t length = strlen(out[i].text);
        snprintf(out[i].text + length, sizeof out[i].text - length, " cufft=%d", version);
    }
    return count;
}

cvd_status prepare_transform(transform *out, cufftType type, const cvd_fft_tiling &tiling,
                             const cvd_binding *binding, cvd_error *err)
{
    const cvd_cufft_api *api = cvd_cufft();
    CVD_TRY(checked(err, api->Create(&out->handle), "start"));
    out->exists = true;
    CVD_TRY(checked(err, api->SetAutoAllocation(out->handle, 0), "keep it from allocating"));
    int sizes[] = {tiling.down.size, tiling.across.size};
    const int planes =
        int(tiling.slice_tiles) * (type == CUFFT_R2C ? tiling.conv.c : tiling.conv.k);
    size_t work_bytes = 0;
    CVD_TRY(checked(err,
                    api->MakePlanMany(out->handle, 2, sizes, nullptr, 1, 0, nullptr, 1, 0, type,
                                      planes, &work_bytes),
                    "plan a transform"));
    if (work_bytes > tiling.library_bytes)
        return cvd_fail(err, CVD_EDEVICE, "cuFFT asks for %zu B to work in, and %zu B are reserved",
                        work_bytes, tiling.library_bytes);
    void *d_work = static_cast<uint8_t *>(binding->d_workspace) + tiling.library_offset;
    CVD_TRY(checked(err, api->SetWorkArea(out->handle, d_work), "set its work area"));
    return checked(err, api->SetStream(out->handle, cvd_cuda_handle(binding->stream)),
                   "set its stream");
}

cvd_status bind(void *memory, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *state = static_cast<fft_state *>(memory);
    const cvd_node *node = &step->nodes[0];
    const cvd_fft_tiling tiling = cvd_fft_make_tiling(step, config);
    const cvd_packing packing = cvd_pack_spectra(&tiling, node->weights);
    const void *d_weights;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_weights, err));
    auto *d_workspace = static_cast<uint8_t *>(binding->d_workspace);
    state->args = {.d_x = binding->d_values[node->inputs[0]],
                   .d_weights = static_cast<const float2 *>(d_weights),
                   .d_planes = reinterpret_cast<float *>(d_workspace),
                   .d_spectra = reinterpret_cast<float2 *>(d_workspace + tiling.spectra_offset),
                   .d_products = reinterpret_cast<float2 *>(d_workspace + tiling.products_offset),
                   .tiling = tiling};
    CVD_TRY(cvd_relu_epilogue_bind(&state->args.epilogue, step, binding, err));
    CVD_TRY(cvd_cuda_select(binding->stream->device, err));
    CVD_TRY(prepare_transform(&state->forward, CUFFT_R2C, tiling, binding, err));
    return prepare_transform(&state->inverse, CUFFT_C2R, tiling, binding, err);
}

void unbind(void *memory)
{
    const auto *state = static_cast<const fft_state *>(memory);
    if (state->forward.exists)
        cvd_cufft()->Destroy(state->forward.handle);
    if (state->inverse.exists)
        cvd_cufft()->Destroy(state->inverse.handle);
}

cvd_kernel_call<fft_args> transposition(const fft_args &args, void (*kernel)(fft_args), int places,
                                        int channels)
{
    return {args, kernel, unsigned(args.tiles * squares_along(places) * squares_along(channels))};
}

cvd_kernel_call<fft_args> multiplication(const fft_args &args)
{
    const cvd_conv &conv = args.tiling.conv;
    const int filters = conv.k / conv.groups, at_once = filters > 1 ? FILTERS_AT_ONCE : 1;
    const int64_t threads = cvd_ceil_div(args.tiles, TILES_AT_ONCE) * conv.groups *
                            cvd_ceil_div(filters, at_once) * args.tiling.spectrum;
    return {args, filters > 1 ? cvd_fft_multiply<FILTERS_AT_ONCE> : cvd_fft_multiply<1>,
            unsigned(cvd_ceil_div(threads, CVD_BLOCK_THREADS))};
}

/* In a short last slice cuFFT also transforms planes that nobody reads. */
cvd_status run(const void *memory, cvd_stream *stream, cvd_error *err)
{
    const auto *state = static_cast<const fft_state *>(memory);
    const cvd_cufft_api *api = cvd_cufft();
    fft_args a = state->args;
    const cvd_fft_tiling &tiling = a.tiling;
    const int outputs = tiling.down.outputs * tiling.across.outputs;
    for (a.first_tile = 0; a.first_tile < tiling.tiles; a.first_tile += tiling.slice_tiles) {
        a.tiles = cvd_min(tiling.slice_tiles, tiling.tiles - a.first_tile);
        CVD_TRY(transposition(a, cvd_fft_gather, tiling.plane, tiling.conv.c).enqueue(stream, err));
        CVD_TRY(checked(err, api->ExecR2C(state->forward.handle, a.d_planes, a.d_spectra),
                        "transform"));
        CVD_TRY(multiplication(a).enqueue(stream, err));
        CVD_TRY(checked(err, api->ExecC2R(state->inverse.handle, a.d_products, a.d_planes),
                        "transform back"));
        CVD_TRY(transposition(a, cvd_fft_scatter, outputs, tiling.conv.k).enqueue(stream, err));
    }
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_fft = {
    .name = "fft",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(fft_state),
    .bind = bind,
    .run = run,
    .unbind = unbind,
};
