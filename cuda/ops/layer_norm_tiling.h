/* layer_norm_tiling.h: normalisation of each pixel over its channels, and a scale after it. A team
 * of lanes holds a pixel in registers. A pack is 16 bytes of channels. */
#pragma once

#include "common/gpu.h"

enum { CVD_NORM_THREADS = 128, CVD_NORM_MOST_LANE_CHANNELS = 48 };

/* PACKS(count) for each number of packs per lane that there is a kernel for. */
#define CVD_NORM_LANE_PACKS(PACKS) PACKS(1) PACKS(2) PACKS(3) PACKS(4) PACKS(6) PACKS(8) PACKS(12)

typedef struct {
    int pixels, packs, x_pitch, y_pitch; /* pitches count packs */
    int team_shift;                      /* a team has 1 << team_shift lanes */
    int lane_packs;                      /* lane l has packs l, l + lanes, ... */
    int turns;                           /* a team takes so many pixels, one after the other */
    int blocks;
} cvd_norm_tiling;

const char *cvd_norm_refusal(const cvd_step *step);
size_t cvd_norm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_norm_tiling cvd_norm_make_tiling(const cvd_step *step, const cvd_config *config);
