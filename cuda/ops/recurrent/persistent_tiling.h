/* persistent_tiling.h: how the persistent recurrence spreads its weights over registers.
 *
 * A cluster of blocks takes a few sequences through every step in one direction. Each hidden unit
 * has a team of CVD_UNIT_LANES threads, each of which keeps `depth` columns of every gate's row. */
#pragma once

#include "base/everywhere.h"
#include "common/gpu.h"

enum { CVD_UNIT_LANES = 8, CVD_MOST_DEPTH = 32, CVD_MOST_CLUSTER = 8 };

typedef struct {
    int depth;  /* 8, 16 or 32 */
    int units;  /* of a block */
    int blocks; /* of a cluster */
    int rows;   /* the sequences of a cluster, at most one for each lane of a team */
    int groups; /* the clusters in each direction */
} cvd_persistent_tiling;

/* A block's registers hold the weights of this many units. */
#define CVD_MOST_UNITS(depth) ((depth) == CVD_MOST_DEPTH ? 32 : 64)

/* The column of a lane's index-th weight. A team reads 128 contiguous bytes of h at a time. */
CVD_EVERYWHERE int cvd_persistent_column(int lane, int index)
{
    return (index / 4 * CVD_UNIT_LANES + lane) * 4 + index % 4;
}

const char *cvd_persistent_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_persistent_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_persistent_tiling cvd_persistent_tiling_of(const cvd_step *step, const cvd_config *config);
