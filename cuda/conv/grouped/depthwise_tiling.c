#include "conv/grouped/depthwise_tiling.h"

#include "backend/element.h"
#include "base/arith.h"

enum { KERNEL, CHANNELS, ROWS, COLUMNS, BAND_ROWS }; /* a configuration's numbers */

static cvd_patch_request rolling_request(const cvd_conv *conv, int piece, const int *numbers)
{
    const int workers = numbers[ROWS] / numbers[BAND_ROWS] * (numbers[COLUMNS] / CVD_ROLLING_STRIP);
    return (cvd_patch_request){
        .rows = numbers[ROWS],
        .columns = numbers[COLUMNS],
        .taps = conv->s,
        .slabs = (int)cvd_ceil_div(conv->c, CVD_ROLLING_SLAB),
        .pieces = CVD_ROLLING_SLAB / piece,
        .pixel_bytes = CVD_ROLLING_SLAB / piece * CVD_PIECE_BYTES,
        .threads = workers * CVD_ROLLING_SLAB / numbers[CHANNELS],
    };
}

static cvd_patch_request general_request(const cvd_conv *conv, int piece, const int *numbers)
{
    const int taps = (int)cvd_round_up(conv->s, CVD_TAP_RUN);
    return (cvd_patch_request){
        .rows = numbers[ROWS],
        .columns = numbers[COLUMNS],
        .taps = taps,
        .slabs = (int)cvd_ceil_div(conv->c, piece),
        .pieces = 1,
        .pixel_bytes = CVD_PIECE_BYTES,
        .weight_bytes = conv->r * taps * CVD_PIECE_BYTES,
        .threads = numbers[ROWS] * (numbers[COLUMNS] / CVD_GENERAL_STRIP) * piece,
    };
}

cvd_depthwise_tiling cvd_depthwise_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_conv conv = cvd_patch_conv(step);
    const int *numbers = config->numbers, piece = cvd_piece_channels(step);
    const bool rolls = numbers[KERNEL] != CVD_DEPTHWISE_GENERAL;
    const cvd_patch_request request =
        rolls ? rolling_request(&conv, piece, numbers) : general_request(&conv, piece, numbers);
    cvd_patch_tiling patch = cvd_patch_make_tiling(&conv, &request);
    if (numbers[KERNEL] == CVD_DEPTHWISE_STREAMING)
        patch.shared_bytes = CVD_STREAM_ROWS * patch.row_bytes;
    return (cvd_depthwise_tiling){
        .patch = patch,
        .kernel = (cvd_depthwise_kernel)numbers[KERNEL],
        .channels = numbers[CHANNELS],
        .band_rows = numbers[BAND_ROWS],
        .strips =
            cvd_divisor_make(numbers[COLUMNS] / (rolls ? CVD_ROLLING_STRIP : CVD_GENERAL_STRIP)),
    };
}

static cvd_patch_work rolling_work(const cvd_depthwise_tiling *tiling)
{
    const cvd_conv *conv = &tiling->patch.conv;
    const int taps = conv->r * conv->s, channels = tiling->channels;
    const int width = (CVD_ROLLING_STRIP - 1) * conv->stride_w + conv->s;
    const int height = (tiling->band_rows - 1) * conv->stride_h + conv->r;
    const int outputs = tiling->band_rows * CVD_ROLLING_STRIP;
    return (cvd_patch_work){
        .instructions =
            outputs * (channels * (taps + 2) + 5) + height * (width * (1 + channels) + 4 * conv->r),
        .shared_cycles = height * width + outputs,
        .registers = CVD_ROLLING_REGISTERS(conv->r, conv->stride_h, channels),
    };
}

static void offer_rolling(cvd_patch_search *search, const cvd_conv *conv, int channels)
{
    static const int band_heights[] = {1, 2, 4, 7, 14, 28};
    for (int strips = 1; strips <= 8; strips *= 2)
        for (int bands = 1; bands <= 8; bands *= 2)
            for (size_t h = 0; h < CVD_COUNT(band_heights); h++) {
                const int rows =
                    cvd_patch_even_tile(conv->p, conv->dilation_h, bands, band_heights[h]);
                const int columns =
                    cvd_patch_even_tile(conv->q, conv->dilation_w, CVD_ROLLING_STRIP, strips);
                cvd_config config = {
                    .numbers = {CVD_DEPTHWISE_ROLLING, channels, rows, columns, rows / bands}};
                cvd_config_print(&config, "rolling tile=%dx%d bands=%d channels=%d", rows, columns,
                                 bands, channels);
                const cvd_depthwise_tiling tiling =
                    cvd_depthwise_make_tiling(search->step, &config);
                cvd_patch_offer(search, config, &tiling.patch, rolling_work(&tiling));
            }
}

static void offer_streaming(cvd_patch_search *search, const cvd_conv *conv, int channels)
{
    for (int strips = 2; strips <= 8; strips *= 2)
        for (int height = 7; height <= 56; height *= 2) {
            const int rows = cvd_patch_even_tile(conv->p, conv->dilation_h, 1, height);
            const int columns =
                cvd_patch_even_tile(conv->q, conv->dilation_w, CVD_ROLLING_STRIP, strips);
            cvd_config config = {
                .numbers = {CVD_DEPTHWISE_STREAMING, channels, rows, columns, rows}};
            cvd_config_print(&config, "streaming tile=%dx%d channels=%d", rows, columns, channels);
            const cvd_depthwise_tiling tiling = cvd_depthwise_make_tiling(search->step, &config);
            cvd_patch_work work = rolling_work(&tiling);
            work.instructions += 20 * tiling.patch.rows.patch;
            work.streams = true;
            cvd_patch_offer(search, config, &tiling.patch, work);
        }
}

static cvd_patch_work general_work(const cvd_conv *conv)
{
    const int runs = (int)cvd_min(conv->r, conv->h) * (int)cvd_ceil_div(conv->s, CVD_TAP_RUN);
    const int width = (CVD_GENERAL_STRIP - 1) * conv->stride_w + CVD_TAP_RUN;
    return (cvd_patch_work){
        .instructions =
            runs * ((CVD_GENERAL_STRIP + 2) * CVD_TAP_RUN + 2 * width) + 8 * CVD_GENERAL_STRIP,
        .shared_cycles = runs * (width + 2),
        .registers = 64,
    };
}

static void offer_general(cvd_patch_search *search, const cvd_conv *conv)
{
    const int warp_rows = 32 / cvd_piece_channels(search->step);
    for (int strips = 1; strips <= 4; strips *= 2)
        for (int warps = 1; warps <= 8; warps *= 2) {
            const int rows = cvd_patch_even_tile(conv->p, conv->dilation_h, warp_rows, warps);
            const int columns =
                cvd_patch_even_tile(conv->q, conv->dilation_w, CVD_GENERAL_STRIP, strips);
            cvd_config config = {.numbers = {CVD_DEPTHWISE_GENERAL, 1, rows, columns, 1}};
            cvd_config_print(&config, "general tile=%dx%d", rows, columns);
            const cvd_depthwise_tiling tiling = cvd_depthwise_make_tiling(search->step, &config);
            cvd_patch_offer(search, config, &tiling.patch, general_work(conv));
        }
}

/* Two 16-bit channels per thread halve the loads and stores, where the registers suffice. */
static bool can_pair_channels(const cvd_step *step, const cvd_conv *conv)
{
    return cvd_precision_storage(step->precision) != CVD_F32 && conv->r <= 5 &&
           conv->stride_h == 1 && (conv->k | conv->y_pitch | conv->residual_pitch) % 2 == 0;
}

/* "rolling tile=14x28 bands=2 channels=1": a block's output pixels, the threads that share a
 * column, and a thread's channels. "streaming" copies later rows while it sums, and "general" takes
 * any filter. */
size_t cvd_depthwise_configs(const cvd_step *step, const cvd_gpu *gpu,
                             cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_conv conv = cvd_patch_conv(step);
    cvd_patch_search search = cvd_patch_search_start(step, gpu, out);
    const bool small = conv.r == conv.s && (conv.r == 3 || conv.r == 5 || conv.r == 7);
    if (!small || conv.stride_h != conv.stride_w) {
        offer_general(&search, &conv);
        return cvd_patch_search_end(&search);
    }
    for (int channels = 1; channels <= 1 + can_pair_channels(step, &conv); channels++) {
        offer_rolling(&search, &conv, channels);
        if (conv.stride_h == 1)
            offer_streaming(&search, &conv, channels);
    }
    return cvd_patch_search_end(&search);
}

const char *cvd_depthwise_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const char *refusal = cvd_patch_depthwise_refusal(step);
    if (refusal)
        return refusal;
    cvd_config configs[CVD_MAX_CONFIGS];
    return cvd_depthwise_configs(step, gpu, configs) ? NULL : "needs more blocks than a grid holds";
}

static void pack_tap_runs(void *packed, const float *source, const void *context)
{
    const cvd_filter f = *(const cvd_filter *)context;
    const cvd_dtype type = cvd_precision_storage(f.precision);
    const int64_t piece = CVD_PIECE_BYTES / (int64_t)cvd_dtype_bytes(type);
    const int64_t runs = cvd_ceil_div(f.s, CVD_TAP_RUN);
    for (int64_t k = 0; k < f.k; k++)
        for (int r = 0; r < f.r; r++)
            for (int s = 0; s < f.s; s++) {
                const int64_t run = (k / piece * f.r + r) * runs + s / CVD_TAP_RUN;
                const int64_t index = (run * piece + k % piece) * CVD_TAP_RUN + s % CVD_TAP_RUN;
                cvd_element_put(packed, type, (size_t)index, *source++);
            }
}

cvd_packing cvd_pack_tap_runs(const cvd_filter *filter)
{
    const int64_t taps = filter->r * cvd_round_up(filter->s, CVD_TAP_RUN);
    return cvd_filter_packing(filter, "tap runs", cvd_round_up(filter->k, CVD_ROLLING_SLAB) * taps,
                              pack_tap_runs);
}
