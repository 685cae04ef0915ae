/* table.h: the cooperative kernels, as X(name, revision, operator). Each row becomes an algorithm
 * of every backend. */
#pragma once

#define CVD_COOPERATIVE_KERNELS(X)                                                                 \
    X(top_k, 1, CVD_OP_TOP_K)                                                                      \
    X(nonzero, 1, CVD_OP_NONZERO)                                                                  \
    X(nms, 1, CVD_OP_NMS)
