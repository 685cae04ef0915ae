/* reduce_tiling.h: how a reduction of one tensor is shared out. A team of a block's threads folds a
 * slab of one output's terms, and if there are several slabs, a second kernel merges them. */
#pragma once

#include "common/gpu.h"
#include "ops/loops32.h"

typedef struct {
    cvd_loops32 outer, inner;
    /* A vector load takes `width` terms of one output if this is set, and otherwise the same term
     * of `width` outputs. */
    bool along_terms;
    int width;
    int outputs, terms; /* in elements */
    int teams, loads;   /* the same two, counting a vector as one */
    int team_shift, slabs, slab_loads, blocks_per_slab;
    int output_stride; /* between the outputs of one vector */
    cvd_fold fold;
} cvd_reduce_tiling;

const char *cvd_reduce_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_reduce_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out);
cvd_reduce_tiling cvd_reduce_make_tiling(const cvd_step *step, const cvd_config *config);
