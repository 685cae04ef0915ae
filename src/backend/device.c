#include "backend/device.h"

#include "base/arith.h"
#include "base/host_limits.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The order of groups settles ties between covers, so a change to it could change plans. */
void cvd_backend_offer(const cvd_backend *backend, const cvd_graph *graph, int last,
                       cvd_offers *out)
{
    for (size_t i = backend->algorithm_count; i-- > 0;)
        if (backend->algorithms[i]->offer)
            backend->algorithms[i]->offer(graph, last, out);
}

/* Linux grants memory that it does not have, and kills the process that fills it. Asking is slow
 * beside a small allocation, so that is done once per step, and leaves room for the next step. */
static cvd_status check_host_memory(size_t bytes, cvd_error *err)
{
    enum { STEP_BYTES = 4 << 20, MIB = 1 << 20 };
    static _Atomic size_t unchecked_bytes;
    if (atomic_fetch_add(&unchecked_bytes, bytes) + bytes < STEP_BYTES)
        return CVD_OK;
    const double available = cvd_available_memory_bytes("");
    if ((double)bytes + 2 * STEP_BYTES > available)
        return cvd_fail(err, CVD_ENOMEM,
                        "reserve %.1f MiB: the host or its cgroup has only %.1f MiB left",
                        (double)bytes / MIB, available / MIB);
    unchecked_bytes = 0;
    return CVD_OK;
}

cvd_status cvd_device_alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                            cvd_error *err)
{
    if (bytes > (size_t)INT64_MAX - CVD_ALIGNMENT)
        return cvd_fail(err, CVD_ENOMEM, "reserve %zu B: no device has that much memory", bytes);
    const size_t rounded = (size_t)cvd_round_up(cvd_max((int64_t)bytes, 1), CVD_ALIGNMENT);
    if (kind == CVD_MEMORY_PINNED || !device->backend->stages_rows)
        CVD_TRY(check_host_memory(rounded, err));
    CVD_TRY(device->backend->alloc(device, kind, rounded, out, err));
    __atomic_fetch_add(&device->allocations[kind], 1, __ATOMIC_RELAXED);
    return CVD_OK;
}

void cvd_device_free(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    if (memory)
        device->backend->release(device, kind, memory);
}

uint64_t cvd_device_allocations(const cvd_device *device, cvd_memory_kind kind)
{
    return __atomic_load_n(&device->allocations[kind], __ATOMIC_RELAXED);
}

void cvd_device_close(cvd_device *device)
{
    if (device)
        device->backend->close(device);
}

size_t cvd_row_capacity_bytes(const cvd_view *view)
{
    const int64_t elements = view->dims[CVD_C] * view->dims[CVD_H] * view->dims[CVD_W];
    const size_t bytes = view->type == CVD_I64 ? sizeof(int64_t) : sizeof(float);
    return (size_t)cvd_round_up(elements * (int64_t)bytes, CVD_ALIGNMENT);
}

size_t cvd_ingest_staging_bytes(const cvd_device *device, const cvd_view *view)
{
    if (!device->backend->stages_rows)
        return 0;
    return cvd_row_capacity_bytes(view) * (size_t)view->dims[CVD_N];
}

static cvd_status find_module(char path[PATH_MAX], const char *file_name, cvd_error *err)
{
    static const char *const places[] = {"", "/../lib/convd"};
    char folder[PATH_MAX] = "";
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0)
        return cvd_fail(err, CVD_ENOENT, "find %s: /proc/self/exe: %s", file_name, strerror(errno));
    char *slash = strrchr(folder, '/');
    if (slash)
        *slash = '\0';
    for (size_t i = 0; i < CVD_COUNT(places); i++)
        if (snprintf(path, PATH_MAX, "%s%s/%s", folder, places[i], file_name) < PATH_MAX &&
            access(path, F_OK) == 0)
            return CVD_OK;
    return cvd_fail(
        err, CVD_ENOENT,
        "there is no %s in %s or in ../lib/convd from there; -DCONVD_CUDA_CARDS=all builds it",
        file_name, folder);
}

static cvd_status module_backend(const cvd_backend **out, void *module, cvd_error *err)
{
    void *symbol = dlsym(module, "cvd_module_backend");
    if (!symbol)
        return cvd_fail(err, CVD_EDEVICE, "it does not export cvd_module_backend");
    const cvd_backend *(*entry)(void);
    memcpy(&entry, &symbol, sizeof entry); /* ISO C has no cast to a function pointer */
    const cvd_backend *backend = entry();
    if (backend->abi != CVD_BACKEND_ABI)
        return cvd_fail(err, CVD_EDEVICE,
                        "it was built for backend interface %d, but this program has %d",
                        backend->abi, CVD_BACKEND_ABI);
    *out = backend;
    return CVD_OK;
}

cvd_status cvd_backend_load(const cvd_backend **out, const char *file_name, cvd_error *err)
{
    char path[PATH_MAX];
    CVD_TRY(find_module(path, file_name, err));
    /* A usable module stays open for good: its tables and threads outlive any one device. */
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module)
        return cvd_fail(err, CVD_EDEVICE, "load %s: %s", file_name, dlerror());
    if (module_backend(out, module, err)) {
        dlclose(module);
        return cvd_wrap(err, "load %s", path);
    }
    return CVD_OK;
}
