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
    uint64_t serial; /* 1 for the first that was registered */
};

struct cvd_regions {
    pthread_mutex_t lock; /* guards the rest */
    cvd_region *items[CVD_MAX_REGIONS];
    int count;
    _Atomic uint64_t registrations; /* also read without the lock */
};

static void release(cvd_region *r)
{
    if (atomic_fetch_sub(&r->references, 1) > 1)
        return;
    if (r->file >= 0)
        close(r->file);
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
    cvd_regions_unregister(regions, "");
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

static cvd_status open_region(cvd_region *r, cvd_error *err)
{
    struct stat facts;
    if (!r->name || !r->key)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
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
    return CVD_OK;
}

cvd_status cvd_regions_register(cvd_regions *regions, const char *name, const char *key,
                                int64_t offset_bytes, int64_t bytes, cvd_error *err)
{
    cvd_region *r = malloc(sizeof *r);
    if (!r)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    *r = (cvd_region){1, strdup(name), strdup(key), -1, offset_bytes, bytes, 0};
    cvd_status status = open_region(r, err);
    if (status == CVD_OK) {
        pthread_mutex_lock(&regions->lock);
        status = insert(regions, r, err);
        pthread_mutex_unlock(&regions->lock);
    }
    if (status != CVD_OK)
        release(r);
    return status;
}

void cvd_regions_unregister(cvd_regions *regions, const char *name)
{
    pthread_mutex_lock(&regions->lock);
    int kept = 0;
    for (int i = 0; i < regions->count; i++) {
        if (*name && strcmp(regions->items[i]->name, name) != 0)
            regions->items[kept++] = regions->items[i];
        else
            release(regions->items[i]);
    }
    regions->count = kept;
    pthread_mutex_unlock(&regions->lock);
}

cvd_status cvd_regions_list(cvd_regions *regions, const char *name, cvd_region_visitor *visit,
                            void *context, cvd_error *err)
{
    bool found = !*name;
    pthread_mutex_lock(&regions->lock);
    for (int i = 0; i < regions->count; i++) {
        const cvd_region *r = regions->items[i];
        if (*name && strcmp(r->name, name) != 0)
            continue;
        visit(context, r->key, &(cvd_shared_place){r->name, r->offset_bytes, r->bytes});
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
    if (fstat(r->file, &facts) == 0 && offset + (off_t)count > facts.st_size)
        return fail_as_shrunk(r, err);
    return transfer(r, offset, NULL, from, count, err);
}
