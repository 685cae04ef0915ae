/* Large depthwise filters as banded matrices on tensor cores. See conv/grouped/banded_tiling.h. */
#include "common/mma.cuh"
#include "conv/grouped/patch.cuh"

extern "C" {
#include "conv/grouped/banded_tiling.h"
}

namespace
{

using banded_args = patch::arguments<cvd_banded_tiling>;
using banded_call = cvd_kernel_call<banded_args>;
using banded_kernel = void (*)(banded_args);

constexpr int CHANNELS = CVD_BANDED_CHANNELS, SPAN = CVD_BANDED_SPAN, SPAN_BYTES = 2 * SPAN;

/* The part of a patch that lies inside the image, and where its rows are kept. The 8 rows of an mma
 * lie OCTETS apart in the image, and next to each other here. */
template <int TILE, int SPANS>
struct planes {
    static constexpr int OCTETS = TILE / 8, PATCH_SPANS = TILE / SPAN + SPANS - 1;

    int top, left; /* the image's pixel at the patch's corner */
    int first_row, rows, first_span, end_span;
    int row_bytes, octet_bytes;

    CVD_DEVICE planes(const cvd_banded_tiling &tiling, const patch::tile &at)
    {
        const cvd_conv &conv = tiling.patch.conv;
        top = at.p - conv.pad_top;
        left = at.q - conv.pad_left - tiling.band.shift;
        first_row = max(-top, 0);
        rows = max(min(TILE + conv.r - 1, conv.h - top) - first_row, 0);
        first_span = max(-left, 0) / SPAN;
        end_span = min(PATCH_SPANS, (conv.w - left + SPAN - 1) / SPAN);
        row_bytes = tiling.patch.row_bytes;
        octet_bytes = tiling.plane_bytes / OCTETS;
    }

    /* The offset of a row, counted from the first that is kept. Negative rows continue the pattern
     * of banks. */
    CVD_DEVICE int offset(int row) const
    {
        return (row & (OCTETS - 1)) * octet_bytes + (row >> (OCTETS / 2)) * row_bytes;
    }

    CVD_DEVICE bool holds(int span) const
    {
        return span >= first_span && span < end_span;
    }
};

/* A lane loads two neighbouring pixels, and scatters their channels to the planes. */
template <class Planes>
CVD_DEVICE void fill_planes(char *memory, const Planes &kept, const banded_args &a,
                            const patch::tile &at)
{
    constexpr int AT_ONCE = 4;
    const cvd_conv &conv = a.tiling.patch.conv;
    const int lane = threadIdx.x % 32, w = kept.left + kept.first_span * SPAN + 2 * lane;
    const int rows = kept.holds(kept.first_span + 2 * lane / SPAN) ? kept.rows : 0;
    const unsigned pitch = 2 * conv.x_pitch;
    const char *d_slab = patch::image_at<half>(a.d_x, at.image, conv.h * conv.w, conv.x_pitch) +
                         at.slab * CVD_PIECE_BYTES;
    cvd_await_inputs();
#pragma unroll 1
    for (int first = threadIdx.x / 32; first < rows; first += AT_ONCE * CHANNELS) {
        cvd_pack<uint32_t, 4> pixels[AT_ONCE][2] = {};
#pragma unroll
        for (int i = 0; i < 2 * AT_ONCE; i++) {
            const int row = first + i / 2 * CHANNELS, column = w + i % 2;
            const unsigned pixel = unsigned(kept.top + kept.first_row + row) * conv.w + column;
            if (row < rows && unsigned(column) < unsigned(conv.w))
                pixels[i / 2][i % 2] =
                    *reinterpret_cast<const cvd_pack<uint32_t, 4> *>(d_slab + pixel * pitch);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const int row = first + i * CHANNELS;
            if (row >= rows)
                break;
#pragma unroll
            for (int c = 0; c < CHANNELS; c++)
                reinterpret_cast<uint32_t *>(memory + c * a.tiling.plane_bytes +
                                             kept.offset(row))[lane] =
                    __byte_perm(pixels[i][0].values[c / 2], pixels[i][1].values[c / 2],
                                c % 2 ? 0x7632 : 0x5410);
        }
    }
}

/* One channel's tile. Octet o sums the output rows o, o + OCTETS, ..., so the inputs that octet
 * o + 1 uses with one filter row serve octet o with the next, and each is loaded only once. */
template <class T, int TILE, int SPANS>
struct channel_sums {
    using planes_type = planes<TILE, SPANS>;
    static constexpr int OCTETS = planes_type::OCTETS, PATCH_SPANS = planes_type::PATCH_SPANS;
    static constexpr int ACROSS = TILE / SPAN, DIAGONALS = 2 * SPANS - 1;

    const planes_type &kept;
    uint32_t plane, zeros; /* shared addresses */
    float sums[ACROSS][OCTETS][4];
    uint32_t inputs[OCTETS][PATCH_SPANS][2];

    /* The address of this lane's row in the octet (8 rows) that starts at row `first` of the
     * patch. */
    CVD_DEVICE uint32_t octet_address(int first) const
    {
        const int lane = threadIdx.x % 32, row = first + lane % 8 * OCTETS - kept.first_row;
        const uint32_t address = plane + kept.offset(row) + lane / 8 % 2 * 16;
        return (unsigned(row) < unsigned(kept.rows) ? address : zeros + address % 128) -
               kept.first_span * SPAN_BYTES;
    }

    /* A band's 8 x 8 blocks are equal along each diagonal. The first and last stay zero. */
    static CVD_DEVICE void load_band(uint32_t (&band)[DIAGONALS + 2], const uint32_t *weights,
                                     int r)
    {
        const int lane = threadIdx.x % 32, first = CVD_BANDED_LEAD + lane % 4 * 2 - lane / 4;
        const uint32_t *words = weights + r * (cvd_band_pitch(SPANS) / 2) + first / 2;
#pragma unroll
        for (int d = 0; d < DIAGONALS; d++)
            band[d + 1] = __funnelshift_r(words[4 * d], words[4 * d + 1], first % 2 * 16);
    }

    /* inputs[turn] are octet 0's, and are then replaced by the last octet's for the next row. */
    CVD_DEVICE void add_filter_row(const uint32_t (&band)[DIAGONALS + 2], int r, int turn)
    {
        const uint32_t next = octet_address(r + OCTETS);
#pragma unroll
        for (int span = 0; span < PATCH_SPANS; span++) {
            if (!kept.holds(span))
                continue;
#pragma unroll
            for (int i = 0; i < OCTETS * ACROSS; i++) {
                const int o = i / ACROSS, across = i % ACROSS, d = 2 * (span - across);
                const uint32_t(&x)[2] = inputs[(turn + o) % OCTETS][span];
                if (d >= 0 && d < DIAGONALS)
                    cvd_mma<T>(sums[across][o], {band[d + 1], band[d], band[d + 2], band[d + 1]},
                               x[0], x[1]);
            }
            cvd_ldmatrix_x2(inputs[turn][span], next + span * SPAN_BYTES);
        }
    }

    CVD_DEVICE void add_filter(const uint32_t *weights, int first, int end)
    {
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            const uint32_t address = octet_address(first + o);
#pragma unroll
            for (int span = 0; span < PATCH_SPANS; span++)
                if (kept.holds(span))
                    cvd_ldmatrix_x2(inputs[o][span], address + span * SPAN_BYTES);
        }
        uint32_t bands[2][DIAGONALS + 2] = {};
        load_band(bands[0], weights, first);
#pragma unroll 1
        for (int r = first;; r += OCTETS)
#pragma unroll
            for (int turn = 0; turn < OCTETS; turn++) {
                /* After the last row this reads what follows in shared memory, and drops it. */
                load_band(bands[(turn + 1) % 2], weights, r + turn + 1);
                add_filter_row(bands[turn % 2], r + turn, turn);
                if (r + turn + 1 == end)
                    return;
            }
    }

    CVD_DEVICE void spill(float *to) const
    {
        const int lane = threadIdx.x % 32, pitch = cvd_banded_sum_pitch(TILE);
        to += lane % 4 * 2 * OCTETS * pitch + lane / 4;
#pragma unroll
        for (int i = 0; i < ACROSS * OCTETS * 4; i++) {
            const int across = i / 4 / OCTETS, o = i / 4 % OCTETS, e = i % 4;
            to[(o + e % 2 * OCTETS) * pitch + across * SPAN + e / 2 * 8] = sums[across][o][e];
        }
    }
};

/* Gathers each pixel's channels from the planes of sums. */
template <class T, int TILE>
CVD_DEVICE void store_tile(const float *spilled, const banded_args &a, const patch::tile &at)
{
    constexpr int ROWS_APART = 32 * CHANNELS / TILE, COUNT = TILE / ROWS_APART;
    const cvd_conv &conv = a.tiling.patch.conv;
    const int row = threadIdx.x / TILE, column = threadIdx.x % TILE;
    float sums[COUNT][CHANNELS];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
#pragma unroll
        for (int c = 0; c < CHANNELS; c++)
            sums[i][c] =
                spilled[(c * TILE + row + i * ROWS_APART) * cvd_banded_sum_pitch(TILE) + column];
    const int count = column < at.columns ? (at.rows - row + ROWS_APART - 1) / ROWS_APART : 0;
    patch::output<T, CHANNELS>(a, at, at.slab * CHANNELS)
        .finish_strip(sums, patch::output_pixel(conv, at, row, column), ROWS_APART * conv.q, count);
}

/* One tile of CHANNELS channels of a depthwise convolution, with its epilogue.
 * Reads    d_x [N][H][W][pitch], d_weights as cvd_pack_bands, d_residual like d_y or null.
 * Writes   d_y [N][P][Q][pitch], which may be d_residual.
 * Threads  a warp per channel. An mma is 16 x 16 of a band times 16 columns of 8 input rows.
 * Needs    a 16-bit type, stride 1, dilation 1. */
template <class T, int TILE, int SPANS>
__global__ void __launch_bounds__(32 * CHANNELS, 2) cvd_banded(const banded_args a)
{
    extern __shared__ __align__(16) char memory[];
    cvd_launch_dependents();
    const patch::tile at = patch::locate(a);
    const planes<TILE, SPANS> kept(a.tiling, at);
    const int channel = threadIdx.x / 32, weight_bytes = a.tiling.patch.weight_bytes;
    char *zeros = memory + weight_bytes, *first_plane = zeros + CVD_BANDED_ZERO_BYTES;
    const float bias = a.d_bias[at.slab * CHANNELS + channel];
    patch::copy_weights(memory, a, at);
    static_assert(CVD_BANDED_ZERO_BYTES == 32 * CHANNELS, "a thread clears a byte");
    zeros[threadIdx.x] = 0;
    fill_planes(first_plane, kept, a, at);
    patch::await_copies();

    channel_sums<T, TILE, SPANS> tile = {
        kept, cvd_shared_address(first_plane + channel * a.tiling.plane_bytes),
        cvd_shared_address(zeros)};
#pragma unroll
    for (int i = 0; i < TILE * TILE / 32; i++)
        tile.sums[i / 4 / tile.OCTETS][i / 4 % tile.OCTETS][i % 4] = bias;
    const int first = max(kept.first_row - at.rows + 1, 0);
    const int end = min(a.tiling.patch.conv.r, kept.first_row + kept.rows);
    if (first < end)
        tile.add_filter(
            reinterpret_cast<const uint32_t *>(memory + channel * (weight_bytes / CHANNELS)), first,
            end);
    __syncthreads();
    float *spilled = reinterpret_cast<float *>(memory);
    tile.spill(spilled + channel * TILE * cvd_banded_sum_pitch(TILE));
    __syncthreads();
    store_tile<T, TILE>(spilled, a, at);
}

template <class T>
banded_kernel kernel_for(const cvd_banded_tiling &tiling)
{
    if (tiling.patch.rows.tile == 16)
        return tiling.band.spans == 2 ? cvd_banded<T, 16, 2> : cvd_banded<T, 16, 3>;
    return tiling.band.spans == 2 ? cvd_banded<T, 32, 2> : cvd_banded<T, 32, 3>;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<banded_call *>(state);
    const cvd_banded_tiling tiling = call->args.tiling = cvd_banded_make_tiling(step, config);
    const cvd_banded_filter filter = {cvd_node_filter(step, &step->nodes[0]), tiling.band};
    const banded_kernel kernel =
        step->precision == CVD_FP16 ? kernel_for<half>(tiling) : kernel_for<bfloat>(tiling);
    return patch::bind(call, kernel, step, config, cvd_pack_bands(&filter), binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_banded = {
    .name = "banded",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = cvd_refusal_on_gpu<cvd_banded_refusal>,
    .configs = cvd_configs_on_gpu<cvd_banded_configs>,
    .state_bytes = sizeof(banded_call),
    .bind = bind,
    .run = banded_call::run,
};
