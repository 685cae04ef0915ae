/* depth.h: what the producer loads for a convolution through volumes.
 *
 * A tap's steps go through the filter's planes, and within each through the channels. So all but
 * the producer see a 2-D convolution that has T times as many blocks of channels. */
#pragma once

#include "common/host_device.h"
#include "conv/hopper/igemm/tiling.h"

/* The coordinates of one im2col load. */
typedef struct {
    int w, h, d, volume;   /* the corner of the first pixel's window */
    int right, down, back; /* the tap's distance from that */
    int block;             /* of channels */
} cvd_volume_load;

CVD_HOST_DEVICE cvd_volume_load cvd_volume_load_at(const cvd_conv *conv, int blocks, int pixel,
                                                   int step)
{
    const int line = pixel / conv->q, plane = line / conv->p, volume = plane / conv->o;
    const int tap = step / blocks, column = tap / conv->t, r = column / conv->s;
    const cvd_volume_load load = {(pixel - line * conv->q) * conv->stride_w - conv->pad_left,
                                  (line - plane * conv->p) * conv->stride_h - conv->pad_top,
                                  (plane - volume * conv->o) * conv->stride_d - conv->pad_front,
                                  volume,
                                  (column - r * conv->s) * conv->dilation_w,
                                  r * conv->dilation_h,
                                  (tap - column * conv->t) * conv->dilation_d,
                                  step - tap * blocks};
    return load;
}

/* Moves on by a step, without a branch. */
CVD_HOST_DEVICE void cvd_volume_load_advance(const cvd_conv *conv, int blocks, cvd_volume_load *at)
{
    const bool next_plane = ++at->block == blocks;
    at->block = next_plane ? 0 : at->block;
    at->back += next_plane ? conv->dilation_d : 0;
    const bool next_column = at->back == conv->t * conv->dilation_d;
    at->back = next_column ? 0 : at->back;
    at->right += next_column ? conv->dilation_w : 0;
    const bool next_row = at->right == conv->s * conv->dilation_w;
    at->right = next_row ? 0 : at->right;
    at->down += next_row ? conv->dilation_h : 0;
}

/* Where a patch of the halo main loop starts. Its pixels count from the start of the volume, so
 * those of a plane in the padding lie outside the tensor map, and arrive as zeros. A tile must
 * therefore lie in one volume. */
typedef struct {
    int block, pixel, volume;
} cvd_volume_patch;

/* `index` counts the blocks of channels through the filter's planes. */
CVD_HOST_DEVICE cvd_volume_patch cvd_volume_patch_at(const cvd_conv *conv, int blocks,
                                                     int tile_pixel, int index)
{
    const int pixels = conv->d * conv->h * conv->w;
    const int volume = tile_pixel / pixels, t = index / blocks;
    const int lines = (t * conv->dilation_d - conv->pad_front) * conv->h - conv->pad_top;
    const cvd_volume_patch patch = {index - t * blocks,
                                    tile_pixel - volume * pixels + lines * conv->w - conv->pad_left,
                                    volume};
    return patch;
}
