#include "conv/fft/cufft_api.h"

#include "runtime/library.h"

#include <dlfcn.h>

static bool load(cvd_cufft_api *api)
{
    void *library = cvd_open_library("cufft", CUFFT_VER_MAJOR);
    if (!library)
        return false;
    bool complete = true;
#define LOOK_UP(name)                                                                              \
    api->name = reinterpret_cast<decltype(api->name)>(dlsym(library, "cufft" #name));              \
    complete = complete && api->name;
    CVD_CUFFT_FUNCTIONS(LOOK_UP)
    return complete;
}

const cvd_cufft_api *cvd_cufft()
{
    static cvd_cufft_api api;
    static const bool loaded = load(&api);
    return loaded ? &api : nullptr;
}
