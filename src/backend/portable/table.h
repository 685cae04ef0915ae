/* table.h: the portable kernels, as X(name, revision, operator, the steps that it takes). Each row
 * becomes an algorithm of every backend. */
#pragma once

#define CVD_PORTABLE_KERNELS(X)                                                                    \
    X(typed_map, 1, CVD_OP_MAP, CVD_TAKES_MIXED)                                                   \
    X(typed_reduce, 1, CVD_OP_REDUCE, CVD_TAKES_MIXED)                                             \
    X(typed_resample, 1, CVD_OP_RESAMPLE, CVD_TAKES_MIXED)                                         \
    X(matmul, 1, CVD_OP_MATMUL, CVD_TAKES_UNQUANTISED)                                             \
    X(attention, 1, CVD_OP_ATTENTION, CVD_TAKES_UNQUANTISED)                                       \
    X(typed_concat, 1, CVD_OP_CONCAT, CVD_TAKES_MIXED)                                             \
    X(cumulative_sum, 1, CVD_OP_CUMULATIVE_SUM, CVD_TAKES_UNQUANTISED)                             \
    X(grid_sample, 1, CVD_OP_GRID_SAMPLE, CVD_TAKES_UNQUANTISED)                                   \
    X(roi_align, 1, CVD_OP_ROI_ALIGN, CVD_TAKES_UNQUANTISED)                                       \
    X(direct3d, 1, CVD_OP_CONV3D, CVD_TAKES_FLOATS)                                                \
    X(gather, 2, CVD_OP_GATHER, CVD_TAKES_UNQUANTISED)
