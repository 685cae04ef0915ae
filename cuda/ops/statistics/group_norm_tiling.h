/* group_norm_tiling.h: instance and group normalisation, with the scale and the activation that
 * follow. Each image is cut into slabs of pixels, and a block takes some channels of one slab. */
#pragma once

#include "common/gpu.h"

typedef struct {
    int images, pixels; /* an image is the run of pixels that share their statistics */
    int channels, group_channels;
    int x_pitch, y_pitch;
    int width;                     /* channels per thread */
    int lane_shift, channel_tiles; /* a block has 2^lane_shift threads side by side */
    int slabs, slab_pixels;
    int scale_node, function_node; /* 0 if there is none */
    /* The workspace holds a sum and a sum of squares for each image, slab and channel, and from
     * this offset a mean and a gain for each image and channel. */
    size_t moments_offset_bytes;
} cvd_group_norm_tiling;

const char *cvd_group_norm_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_group_norm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_group_norm_tiling cvd_group_norm_make_tiling(const cvd_step *step, const cvd_config *config);
