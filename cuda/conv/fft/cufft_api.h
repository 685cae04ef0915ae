/* cufft_api.h: cuFFT, opened when it is first asked for. convd runs without it. */
#pragma once

#include <cufft.h>

#define CVD_CUFFT_FUNCTIONS(X)                                                                     \
    X(GetVersion)                                                                                  \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(SetAutoAllocation)                                                                           \
    X(MakePlanMany)                                                                                \
    X(SetWorkArea)                                                                                 \
    X(SetStream)                                                                                   \
    X(ExecR2C)                                                                                     \
    X(ExecC2R)

struct cvd_cufft_api {
#define CVD_MEMBER(name) decltype(&cufft##name) name;
    CVD_CUFFT_FUNCTIONS(CVD_MEMBER)
#undef CVD_MEMBER
};

/* nullptr if the library is not installed. Safe from any thread. */
const cvd_cufft_api *cvd_cufft();
