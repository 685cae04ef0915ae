#include "server/core/shared_memory.h"

#include "server/core/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct cvd_region {
    atomic_int references;
    char *name, *key;
    int file;
    int64_t offset_bytes, bytes;
    cvd_device *device; /* NULL for the system's kind, which has the key and the file instead */
    int64_t device_id;
    void *d_memory;
    uint64_t serial; /* 1 for the first that was registered */
};

struct cvd_regions {
    pthread_mutex_t lock; /* guards the rest */
    cvd_region *items[CVD_MAX_REGIONS];
    int count;
    _Atomic uint64_t registrations; /* also read without the lock, like the next */
    atomic_int on_devices;
};

static void release(cvd_region *r)
{
    if (atomic_fetch_sub(&r->references, 1) > 1)
        return;
    if (r->file >= 0)
        close(r->file);
    if (r->d_memory)
        r->device->backend->close_shared(r->device, r->d_memory);
    free(r->name);
    free(r->key);
    free(r);
}

cvd_status cvd_regions_create(cvd_regions **out, cvd_error *err)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&(*out)->lock, NULL);
    return CVD_OK;
}

void cvd_regions_destroy(cvd_regions *regions)
{
    if (!regions)
        return;
    while (regions->count > 0)
        release(regions->items[--regions->count]);
    pthread_mutex_destroy(&regions->lock);
    free(regions);
}

static cvd_region *find(cvd_region *const *items, int count, const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(items[i]->name, name) == 0)
            return items[i];
    return NULL;
}

static cvd_status open_region(cvd_region *r, const cvd_region_spec *spec, cvd_error *err)
{
    struct stat facts;
    if (!r->name || (spec->key && !r->key))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    if (r->device)
        return r->device->backend->open_shared(r->device, spec->handle, spec->handle_bytes,
                                               (size_t)r->bytes, &r->d_memory, err);
    r->file = shm_open(r->key, O_RDWR | O_NONBLOCK, 0);
    if (r->file < 0 || fstat(r->file, &facts) != 0)
        return cvd_fail(err, CVD_EINVAL, "cannot open shared memory \"%.200s\": %s", r->key,
                        strerror(errno));
    if (!S_ISREG(facts.st_mode) || r->offset_bytes + r->bytes > facts.st_size)
        return cvd_fail(err, CVD_EINVAL,
                        "\"%.200s\" has %jd bytes, and the region would end at %" PRId64, r->key,
                        (intmax_t)facts.st_size, r->offset_bytes + r->bytes);
    return CVD_OK;
}

static cvd_status insert(cvd_regions *regions, cvd_region *r, cvd_error *err)
{
    if (find(regions->items, regions->count, r->name))
        return cvd_fail(err, CVD_EINVAL, "region \"%s\" is already registered", r->name);
    if (regions->count == CVD_MAX_REGIONS)
        return cvd_fail(err, CVD_EINVAL, "%d regions are registered, which is the limit",
                        CVD_MAX_REGIONS);
    r->serial = ++regions->registrations;
    regions->items[regions->count++] = r;
    regions->on_devices += r->device != NULL;
    return CVD_OK;
}

cvd_status cvd_regions_register(cvd_regions *regions, const cvd_region_spec *spec, cvd_error *err)
{
    cvd_region *r = malloc(sizeof *r);
    if (!r)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    *r = (cvd_region){.references = 1,
                      .name = strdup(spec->name),
                      .key = spec->key ? strdup(spec->key) : NULL,
                      .file = -1,
                      .offset_bytes = spec->offset_bytes,
                      .bytes = spec->bytes,
                      .device = spec->device,
                      .device_id = spec->device_id};
    cvd_status status = open_region(r, spec, err);
    if (status == CVD_OK) {
        pthread_mutex_lock(&regions->lock);
        status = insert(regions, r, err);
        pthread_mutex_unlock(&regions->lock);
    }
    if (status != CVD_OK)
        release(r);
    return status;
}

bool cvd_regions_have(cvd_regions *regions, const char *name)
{
    pthread_mutex_lock(&regions->lock);
    const bool found = find(regions->items, regions->count, name) != NULL;
    pthread_mutex_unlock(&regions->lock);
    return found;
}

bool cvd_regions_use_device(const cvd_regions *regions)
{
    return regions && regions->on_devices > 0;
}

static bool matches(const cvd_region *r, bool on_device, const char *name)
{
    return (r->device != NULL) == on_device && (!*name || strcmp(r->name, name) == 0);
}

/* They are closed outside the lock, since that may wait for a device. */
void cvd_regions_unregister(cvd_regions *regions, bool on_device, const char *name)
{
    cvd_region *gone[CVD_MAX_REGIONS];
    int kept = 0, gone_count = 0;
    pthread_mutex_lock(&regions->lock);
    for (int i = 0; i < regions->count; i++) {
        if (matches(regions->items[i], on_device, name))
            gone[gone_count++] = regions->items[i];
        else
            regions->items[kept++] = regions->items[i];
    }
    regions->count = kept;
    regions->on_devices -= on_device ? gone_count : 0;
    pthread_mutex_unlock(&regions->lock);
    while (gone_count > 0)
        release(gone[--gone_count]);
}

cvd_status cvd_regions_list(cvd_regions *regions, bool on_device, const char *name,
                            cvd_region_visitor *visit, void *context, cvd_error *err)
{
    bool found = !*name;
    pthread_mutex_lock(&regions->lock);
    for (int i = 0; i < regions->count; i++) {
        const cvd_region *r = regions->items[i];
        if (!matches(r, on_device, name))
            continue;
        visit(context, &(cvd_region_spec){.name = r->name,
                                          .bytes = r->bytes,
                                          .key = r->key,
                                          .offset_bytes = r->offset_bytes,
                                          .device = r->device,
                                          .device_id = r->device_id});
        found = true;
    }
    pthread_mutex_unlock(&regions->lock);
    return found ? CVD_OK : cvd_fail(err, CVD_ENOENT, "there is no region \"%s\"", name);
}

cvd_region_claims cvd_claims_begin(cvd_regions *regions)
{
    return (cvd_region_claims){.regions = regions,
                               .registrations = regions ? regions->registrations : 0};
}

void cvd_claims_release(cvd_region_claims *claims)
{
    while (claims->count > 0)
        release(claims->held[--claims->count]);
    free(claims->held);
    claims->held = NULL;
}

static cvd_status claim(cvd_region_claims *claims, const char *name, cvd_region **out,
                        cvd_error *err)
{
    cvd_regions *regions = claims->regions;
    if (!regions)
        return cvd_fail(err, CVD_EINVAL, CVD_SHARED_MEMORY_IS_OFF);
    cvd_region **grown =
        reallocarray(claims->held, (size_t)claims->count + 1, sizeof(cvd_region *));
    if (!grown)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    claims->held = grown;
    pthread_mutex_lock(&regions->lock);
    cvd_region *r = find(regions->items, regions->count, name);
    if (r)
        r->references++;
    pthread_mutex_unlock(&regions->lock);
    if (!r)
        return cvd_fail(err, CVD_EINVAL, "there is no region \"%.200s\"", name);
    *out = claims->held[claims->count++] = r;
    if (r->serial > claims->registrations)
        return cvd_fail(err, CVD_EINVAL, "region \"%s\" was registered after this request began",
                        name);
    return CVD_OK;
}

cvd_status cvd_claims_add(cvd_region_claims *claims, const cvd_shared_place *place, cvd_error *err)
{
    if (!place->region)
        return CVD_OK;
    cvd_region *r = find(claims->held, claims->count, place->region);
    if (!r)
        CVD_TRY(claim(claims, place->region, &r, err));
    if (place->offset_bytes + place->bytes > r->bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "region \"%s\" has %" PRId64 " bytes, and the tensor would end at %" PRId64,
                        r->name, r->bytes, place->offset_bytes + place->bytes);
    return CVD_OK;
}

static cvd_status fail_as_shrunk(const cvd_region *r, cvd_error *err)
{
    return cvd_fail(err, CVD_EINVAL, "region \"%s\": it has shrunk since it was registered",
                    r->name);
}

/* Reads if `to` is set, and otherwise writes. */
static cvd_status transfer(const cvd_region *r, off_t offset, char *to, const char *from,
                           size_t count, cvd_error *err)
{
    if (r->device) {
        const cvd_backend *backend = r->device->backend;
        char *d_place = (char *)r->d_memory + offset;
        return to ? backend->download(r->device, to, d_place, count, err)
                  : backend->upload(r->device, d_place, from, count, err);
    }
    for (size_t done = 0; done < count;) {
        const ssize_t moved = to ? pread(r->file, to + done, count - done, offset + (off_t)done)
                                 : pwrite(r->file, from + done, count - done, offset + (off_t)done);
        if (moved == 0)
            return fail_as_shrunk(r, err);
        if (moved < 0)
            return cvd_fail(err, CVD_EINVAL, "region \"%s\": %s", r->name, strerror(errno));
        done += (size_t)moved;
    }
    return CVD_OK;
}

cvd_status cvd_claims_read(const cvd_region_claims *claims, const cvd_shared_place *place,
                           int64_t at, void *to, size_t count, cvd_error *err)
{
    const cvd_region *r = find(claims->held, claims->count, place->region);
    return transfer(r, r->offset_bytes + place->offset_bytes + at, to, NULL, count, err);
}

cvd_status cvd_claims_write(const cvd_region_claims *claims, const cvd_shared_place *place,
                            const void *from, size_t count, cvd_error *err)
{
    const cvd_region *r = find(claims->held, claims->count, place->region);
    const off_t offset = r->offset_bytes + place->offset_bytes;
    /* A write past the end would succeed, and make the object grow again. */
    struct stat facts;
    if (!r->device && fstat(r->file, &facts) == 0 && offset + (off_t)count > facts.st_size)
        return fail_as_shrunk(r, err);
    return transfer(r, offset, NULL, from, count, err);
}
