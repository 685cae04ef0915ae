/* cublaslt.h: cuBLASLt, opened when it is first asked for. convd runs without it. */
#pragma once

#include <cublasLt.h>

#define CVD_CUBLASLT_FUNCTIONS(X)                                                                  \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetVersion)                                                                                  \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutInit_internal)

struct cvd_cublaslt_api {
#define CVD_MEMBER(name) decltype(&cublasLt##name) name;
    CVD_CUBLASLT_FUNCTIONS(CVD_MEMBER)
#undef CVD_MEMBER
};

/* nullptr if the library is not installed. Safe from any thread. */
const cvd_cublaslt_api *cvd_cublaslt();
