/* table.h: the GPU's algorithms. A row X(name, pattern) stands for the cvd_algorithm cvd_cuda_name
 * and the cvd_pattern that becomes its `offer`. Patterns are named here, and written in plain C, so
 * that a machine without CUDA can check a GPU's cache. HOPPER rows need sm_90a to compile. */
#pragma once

#include "backend/fusion.h"

#define CVD_CUDA_ALGORITHMS(X, HOPPER)                                                             \
    HOPPER(hopper_chain, cvd_offer_chain)                                                          \
    HOPPER(hopper_igemm, cvd_offer_igemm)                                                          \
    HOPPER(hopper_halo, cvd_offer_conv_epilogue)                                                   \
    HOPPER(hopper_stem, cvd_offer_stem)                                                            \
    X(fma_igemm, cvd_offer_nothing)                                                                \
    X(mma_igemm, cvd_offer_nothing)                                                                \
    X(mma_matmul, cvd_offer_nothing)                                                               \
    X(mma_attention, cvd_offer_nothing)                                                            \
    HOPPER(hopper_igemm3d, cvd_offer_conv3d_activation)                                            \
    HOPPER(hopper_halo3d, cvd_offer_nothing)                                                       \
    HOPPER(hopper_transposed, cvd_offer_transposed)                                                \
    HOPPER(hopper_unfolded3d, cvd_offer_nothing)                                                   \
    X(fma_igemm3d, cvd_offer_nothing)                                                              \
    X(mma_igemm3d, cvd_offer_nothing)                                                              \
    X(depthwise3d, cvd_offer_nothing)                                                              \
    X(pool3d, cvd_offer_nothing)                                                                   \
    X(winograd, cvd_offer_nothing)                                                                 \
    X(fft, cvd_offer_nothing)                                                                      \
    X(tiled_direct, cvd_offer_nothing)                                                             \
    X(im2col_gemm, cvd_offer_nothing)                                                              \
    X(direct, cvd_offer_nothing)                                                                   \
    X(pool, cvd_offer_nothing)                                                                     \
    X(global_pool, cvd_offer_nothing)                                                              \
    X(elementwise, cvd_offer_nothing)                                                              \
    X(flatten, cvd_offer_nothing)                                                                  \
    X(softmax, cvd_offer_nothing)                                                                  \
    X(map, cvd_offer_nothing)                                                                      \
    X(reduce, cvd_offer_nothing)                                                                   \
    X(normalise, cvd_offer_nothing)                                                                \
    X(pick_channels, cvd_offer_nothing)                                                            \
    X(resample, cvd_offer_nothing)                                                                 \
    X(concat, cvd_offer_nothing)                                                                   \
    X(scatter, cvd_offer_nothing)                                                                  \
    X(depthwise, cvd_offer_conv_epilogue)                                                          \
    X(banded, cvd_offer_conv_epilogue)                                                             \
    X(grouped, cvd_offer_conv_epilogue)                                                            \
    HOPPER(squeeze_excite, cvd_offer_squeeze_excite)                                               \
    X(layer_norm, cvd_offer_norm_scale)                                                            \
    X(group_norm, cvd_offer_norm_epilogue)                                                         \
    X(split_reduce, cvd_offer_nothing)                                                             \
    X(team_softmax, cvd_offer_nothing)                                                             \
    X(map_chain, cvd_offer_map_chain)                                                              \
    X(resize, cvd_offer_resize)                                                                    \
    X(avg_pool, cvd_offer_nothing)                                                                 \
    X(max_pool, cvd_offer_nothing)                                                                 \
    X(separable, cvd_offer_separable)                                                              \
    X(recurrent, cvd_offer_nothing)                                                                \
    X(persistent_recurrent, cvd_offer_nothing)                                                     \
    X(quantised_direct, cvd_offer_nothing)                                                         \
    X(requantise, cvd_offer_nothing)

#define CVD_DECLARE_PATTERN(name, pattern) cvd_pattern pattern;
CVD_CUDA_ALGORITHMS(CVD_DECLARE_PATTERN, CVD_DECLARE_PATTERN)
