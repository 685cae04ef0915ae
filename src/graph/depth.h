/* depth.h: the third spatial axis of conv3d and pool3d. A tensor has no axis for it. Its lines are
 * those of planes that follow each other, and so many planes make a volume. An image usually is one
 * volume, but may hold several. */
#pragma once

typedef struct {
    int planes, height; /* of an input volume, and the lines of each plane */
    int size, stride, dilation, pad_before, pad_after; /* the window along the depth */
} cvd_depth;

typedef enum { CVD_POOL_MAX, CVD_POOL_MEAN, CVD_POOL_MEAN_WITH_PADDING } cvd_pool_mode;

/* For a window that fits. */
static inline int cvd_depth_outputs(const cvd_depth *depth)
{
    const int span = (depth->size - 1) * depth->dilation + 1;
    return (depth->planes + depth->pad_before + depth->pad_after - span) / depth->stride + 1;
}
