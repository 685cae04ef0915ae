/* library.h: the toolkit's large libraries, which convd opens only on demand and can run without.
 * An API is a struct that derives from cvd_library and lists its functions with CVD_IMPORT. */
#pragma once

struct cvd_library {
    void *handle;
    bool complete; /* it is open, and has every function that was looked for */

    /* Opens libSTEM.so.MAJOR for good, or logs a warning that says why it cannot. */
    cvd_library(const char *stem, int major_version);
    void *find(const char *name);
};

#define CVD_IMPORT(prefix, name)                                                                   \
    decltype(&prefix##name) name = reinterpret_cast<decltype(&prefix##name)>(find(#prefix #name))

/* nullptr if the library is not installed. Safe from any thread. */
template <class Api>
const Api *cvd_library_api(const char *stem, int major_version)
{
    static const Api api{{stem, major_version}};
    return api.complete ? &api : nullptr;
}
