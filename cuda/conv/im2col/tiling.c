#include "conv/im2col/tiling.h"

#include "base/arith.h"
#include "common/packing.h"

cvd_im2col_tiling cvd_im2col_make_tiling(const cvd_step *step, int room_mib)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    const cvd_filter filter = cvd_node_filter(step, &step->nodes[0]);
    const int64_t element_bytes = (int64_t)cvd_dtype_bytes(cvd_precision_storage(step->precision));
    cvd_im2col_tiling tiling = {.depth = conv.c,
                                .pitch = conv.x_pitch,
                                .pixels = cvd_conv_pixels(&conv),
                                .slice_pixels = cvd_conv_pixels(&conv),
                                .slices = 1,
                                .library_bytes = (size_t)room_mib << 16};
    if (cvd_conv_is_pointwise(&conv) && conv.x_pitch * element_bytes % 16 == 0) {
        tiling.in_wider_buffer = (conv.x_pitch - conv.c) * element_bytes >= CVD_PITCH_BYTES;
        return tiling;
    }

    tiling.copies = true;
    tiling.depth = tiling.pitch = cvd_filter_row_pitch(&filter);
    const int64_t row_bytes = tiling.pitch * element_bytes;
    tiling.slices =
        cvd_ceil_div(tiling.pixels, cvd_max(1, 15 * (int64_t)tiling.library_bytes / row_bytes));
    tiling.slice_pixels = cvd_ceil_div(tiling.pixels, tiling.slices);
    tiling.matrix_bytes = (size_t)cvd_round_up(tiling.slice_pixels * row_bytes, CVD_ALIGNMENT);
    return tiling;
}

int64_t cvd_im2col_slice_start(const cvd_im2col_tiling *tiling, int64_t slice)
{
    return cvd_min(slice * tiling->slice_pixels, tiling->pixels - tiling->slice_pixels);
}
