/* shared_memory.h: the system and CUDA shared memory that clients have registered. Safe to use from
 * any thread. The system's is read and written as a file and never mapped, since a client that
 * shrank a mapped region would end the server with SIGBUS. */
#pragma once

#include "base/text.h"
#include "engine/instance.h"

#include <stdint.h>

typedef struct cvd_regions cvd_regions;

/* Where a tensor lies. */
typedef struct {
    char *region; /* NULL if the tensor travels in the body */
    int64_t offset_bytes, bytes;
} cvd_shared_place;

#define CVD_SHARED_MEMORY_IS_OFF "shared memory is off; --allow-shared-memory turns it on"

cvd_status cvd_regions_create(cvd_regions **out, cvd_error *err);
void cvd_regions_destroy(cvd_regions *regions); /* accepts NULL */

/* Both kinds share one set of names. */
typedef struct {
    const char *name;
    int64_t bytes;
    const char *key; /* a name for shm_open; NULL for CUDA's kind */
    int64_t offset_bytes;
    cvd_device *device; /* NULL for the system's kind */
    int64_t device_id;
    const void *handle; /* what the client's driver exported; only the registration reads it */
    size_t handle_bytes;
} cvd_region_spec;

/* A region on a device goes through the driver here and when it is unregistered, which may wait. */
cvd_status cvd_regions_register(cvd_regions *regions, const cvd_region_spec *spec, cvd_error *err);
bool cvd_regions_have(cvd_regions *regions, const char *name);
bool cvd_regions_use_device(const cvd_regions *regions); /* accepts NULL */
/* In these two an empty name stands for all of that kind. Requests that are using a region keep it
 * open. */
void cvd_regions_unregister(cvd_regions *regions, bool on_device, const char *name);
/* The visitor runs under the lock. */
typedef void cvd_region_visitor(void *context, const cvd_region_spec *region);
cvd_status cvd_regions_list(cvd_regions *regions, bool on_device, const char *name,
                            cvd_region_visitor *visit, void *context, cvd_error *err);

typedef struct cvd_region cvd_region;

/* The regions that one request has named. It keeps them open, and so reads and writes the same
 * memory whatever becomes of their names. One thread at a time uses it. */
typedef struct {
    cvd_regions *regions;
    uint64_t registrations; /* that there had been when the request began */
    cvd_region **held;
    int count;
} cvd_region_claims;

/* Call it when the request begins. The regions are NULL if shared memory is off. */
cvd_region_claims cvd_claims_begin(cvd_regions *regions);
void cvd_claims_release(cvd_region_claims *claims); /* may be repeated */

/* Holds the place's region, if it has one, and checks that the place lies inside. A region that is
 * younger than the request is refused, as its sender cannot have meant that one. */
cvd_status cvd_claims_add(cvd_region_claims *claims, const cvd_shared_place *place, cvd_error *err);

/* For places that were added. The first reads from `at` bytes into the place. Whatever goes wrong
 * with the system's kind is CVD_EINVAL. */
cvd_status cvd_claims_read(const cvd_region_claims *claims, const cvd_shared_place *place,
                           int64_t at, void *to, size_t count, cvd_error *err);
cvd_status cvd_claims_write(const cvd_region_claims *claims, const cvd_shared_place *place,
                            const void *from, size_t count, cvd_error *err);
