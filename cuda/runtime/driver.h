/* driver.h: the driver's own functions, looked up at run time so that the module loads on a machine
 * that has no driver. */
#pragma once

#include "runtime/runtime.h"

#include <cuda.h>
#include <dlfcn.h>

/* nullptr if there is none. It asks the driver itself, since the runtime makes a context in many of
 * its calls, and some of these functions are needed before there may be one. */
inline void *cvd_find_in_driver(const char *name)
{
    static const auto look_up = [] {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
        void *found = driver ? dlsym(driver, "cuGetProcAddress_v2") : nullptr;
        return reinterpret_cast<decltype(&cuGetProcAddress)>(found);
    }();
    const int version = 12050; /* whose forms of the functions are meant */
    void *function = nullptr;
    if (look_up)
        look_up(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    return function;
}

template <class Function, class... Arguments>
cvd_status cvd_call_driver(cvd_error *err, const char *name, Arguments... arguments)
{
    void *function = cvd_find_in_driver(name);
    if (!function)
        return cvd_fail(err, CVD_EDEVICE, "the NVIDIA driver is too old to have %s", name);
    const CUresult rc = reinterpret_cast<Function>(function)(arguments...);
    return rc == CUDA_SUCCESS ? CVD_OK
                              : cvd_fail(err, CVD_EDEVICE, "%s: driver error %d", name, rc);
}

#define CVD_DRIVER(err, function, ...)                                                             \
    cvd_call_driver<decltype(&function)>(err, #function, __VA_ARGS__)
