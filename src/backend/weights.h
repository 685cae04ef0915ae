/* weights.h: packed weights in device memory, shared by layer and packing among all plans,
 * shapes and workers of one model. Safe to call from several threads. */
#pragma once

#include "backend/algorithm.h"

cvd_status cvd_weight_pool_create(cvd_weight_pool **out, cvd_device *device, cvd_error *err);
void cvd_weight_pool_destroy(cvd_weight_pool *pool); /* accepts NULL */
size_t cvd_weight_pool_bytes(const cvd_weight_pool *pool);

/* Device memory that is set aside for pools, so that they can pack without allocating. */
typedef struct cvd_weight_heap cvd_weight_heap;

cvd_status cvd_weight_heap_create(cvd_weight_heap **out, cvd_device *device, size_t bytes,
                                  cvd_error *err);
void cvd_weight_heap_destroy(cvd_weight_heap *heap); /* after its pools; accepts NULL */
size_t cvd_weight_heap_used_bytes(cvd_weight_heap *heap);

/* From now on the pool packs into the heap, or with NULL into allocations of its own. */
void cvd_weight_pool_use_heap(cvd_weight_pool *pool, cvd_weight_heap *heap);
/* The size of the last packing, if the heap had no room for it and nobody has asked since; else 0.
 */
size_t cvd_weight_pool_take_refusal(cvd_weight_pool *pool);

/* Writes an arrangement of the source into zeroed host memory. */
typedef void cvd_packer(void *packed, const float *source, const void *context);

typedef struct {
    /* The node's weights or bias. It identifies the layer, so no other may reuse its address while
     * the pool is packing. */
    const float *source;
    char layout[48]; /* names the arrangement: equal names must mean equal bytes */
    size_t bytes;
    cvd_packer *pack;
    const void *context;
} cvd_packing;

/* `layout` is a format for the arguments after it. */
__attribute__((format(printf, 5, 6))) cvd_packing cvd_packing_make(const float *source,
                                                                   size_t bytes, cvd_packer *pack,
                                                                   const void *context,
                                                                   const char *layout, ...);

/* Packs and uploads on first use. *d_packed is CVD_ALIGNMENT-aligned and lives as long as the pool.
 */
cvd_status cvd_weight_pool_get(cvd_weight_pool *pool, const cvd_packing *packing,
                               const void **d_packed, cvd_error *err);

/* count floats as they are, then zeros up to padded_count: a bias, say. */
cvd_status cvd_weight_pool_floats(cvd_weight_pool *pool, const float *source, size_t count,
                                  size_t padded_count, const float **d_floats, cvd_error *err);
