/* cublaslt.h: cuBLASLt, opened when it is first asked for. convd runs without it. */
#pragma once

#include "runtime/library.h"

#include <cublasLt.h>
#include <cuda_runtime.h>

struct cvd_cublaslt_api : cvd_library {
    CVD_IMPORT(cublasLt, Create);
    CVD_IMPORT(cublasLt, Destroy);
    CVD_IMPORT(cublasLt, GetVersion);
    CVD_IMPORT(cublasLt, GetStatusString);
    CVD_IMPORT(cublasLt, Matmul);
    CVD_IMPORT(cublasLt, MatmulAlgoGetHeuristic);
    CVD_IMPORT(cublasLt, MatmulDescInit_internal);
    CVD_IMPORT(cublasLt, MatmulDescSetAttribute);
    CVD_IMPORT(cublasLt, MatmulPreferenceInit_internal);
    CVD_IMPORT(cublasLt, MatmulPreferenceSetAttribute);
    CVD_IMPORT(cublasLt, MatrixLayoutInit_internal);
};

inline const cvd_cublaslt_api *cvd_cublaslt()
{
    return cvd_library_api<cvd_cublaslt_api>("cublasLt", CUDART_VERSION / 1000);
}
