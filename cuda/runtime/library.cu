#include "runtime/library.h"

extern "C" {
#include "base/log.h"
}

#include <cstdio>
#include <dlfcn.h>

cvd_library::cvd_library(const char *stem, int major_version)
{
    char file_name[64];
    snprintf(file_name, sizeof file_name, "lib%s.so.%d", stem, major_version);
    handle = dlopen(file_name, RTLD_NOW | RTLD_LOCAL);
    complete = handle != nullptr;
    if (!complete)
        cvd_log_warning("candidates that use %s are unavailable: %s", stem, dlerror());
}

void *cvd_library::find(const char *name)
{
    void *function = complete ? dlsym(handle, name) : nullptr;
    complete = function != nullptr;
    return function;
}
