/* cufft_api.h: cuFFT, opened when it is first asked for. convd runs without it. */
#pragma once

#include "runtime/library.h"

#include <cufft.h>

struct cvd_cufft_api : cvd_library {
    CVD_IMPORT(cufft, GetVersion);
    CVD_IMPORT(cufft, Create);
    CVD_IMPORT(cufft, Destroy);
    CVD_IMPORT(cufft, SetAutoAllocation);
    CVD_IMPORT(cufft, MakePlanMany);
    CVD_IMPORT(cufft, SetWorkArea);
    CVD_IMPORT(cufft, SetStream);
    CVD_IMPORT(cufft, ExecR2C);
    CVD_IMPORT(cufft, ExecC2R);
};

inline const cvd_cufft_api *cvd_cufft()
{
    return cvd_library_api<cvd_cufft_api>("cufft", CUFFT_VER_MAJOR);
}
