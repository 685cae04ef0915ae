#include "conv/im2col/cublaslt.h"

#include "runtime/library.h"

#include <dlfcn.h>

static bool load(cvd_cublaslt_api *api)
{
    void *library = cvd_open_library("cublasLt", CUDART_VERSION / 1000);
    if (!library)
        return false;
    bool complete = true;
#define LOOK_UP(name)                                                                              \
    api->name = reinterpret_cast<decltype(api->name)>(dlsym(library, "cublasLt" #name));           \
    complete = complete && api->name;
    CVD_CUBLASLT_FUNCTIONS(LOOK_UP)
    return complete;
}

const cvd_cublaslt_api *cvd_cublaslt()
{
    static cvd_cublaslt_api api;
    static const bool loaded = load(&api);
    return loaded ? &api : nullptr;
}
