#include "backend/weights.h"

#include "backend/device.h"
#include "base/arith.h"
#include "base/extents.h"

#include <assert.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cvd_weight_heap {
    cvd_device *device;
    void *d_memory;
    pthread_mutex_t lock; /* over extents; taken under a pool's */
    cvd_extents extents;
};

typedef struct {
    cvd_device *device;
    cvd_weight_heap *heap; /* NULL if d_packed is an allocation of its own */
    cvd_extent extent;
    cvd_packing packing; /* only source, layout and bytes are used */
    void *d_packed;
} entry;

struct cvd_weight_pool {
    cvd_device *device;
    pthread_mutex_t lock; /* over entries; held while packing, so that nothing is packed twice */
    void *entries;        /* a tsearch tree, since a model may have tens of thousands */
    cvd_weight_heap *heap;
    _Atomic size_t bytes, refused_bytes;
};

cvd_status cvd_weight_heap_create(cvd_weight_heap **out, cvd_device *device, size_t bytes,
                                  cvd_error *err)
{
    cvd_weight_heap *heap = calloc(1, sizeof *heap);
    if (!heap || !cvd_extents_init(&heap->extents, bytes)) {
        free(heap);
        return cvd_fail(err, CVD_ENOMEM, "create weight heap: out of host memory");
    }
    heap->device = device;
    pthread_mutex_init(&heap->lock, NULL);
    if (cvd_device_alloc(device, CVD_MEMORY_DEVICE, bytes, &heap->d_memory, err)) {
        cvd_weight_heap_destroy(heap);
        return cvd_wrap(err, "%.1f MiB of %s memory are needed for weights that come later",
                        (double)bytes / (1 << 20), device->spec);
    }
    *out = heap;
    return CVD_OK;
}

void cvd_weight_heap_destroy(cvd_weight_heap *heap)
{
    if (!heap)
        return;
    cvd_device_free(heap->device, CVD_MEMORY_DEVICE, heap->d_memory);
    cvd_extents_free(&heap->extents);
    pthread_mutex_destroy(&heap->lock);
    free(heap);
}

size_t cvd_weight_heap_used_bytes(cvd_weight_heap *heap)
{
    pthread_mutex_lock(&heap->lock);
    const size_t bytes = heap->extents.total_bytes - heap->extents.free_bytes;
    pthread_mutex_unlock(&heap->lock);
    return bytes;
}

static cvd_status place_entry(entry *item, cvd_weight_pool *pool, cvd_error *err)
{
    cvd_weight_heap *heap = pool->heap;
    const size_t bytes = item->packing.bytes;
    if (!heap)
        return cvd_device_alloc(item->device, CVD_MEMORY_DEVICE, bytes, &item->d_packed, err);
    const size_t rounded = (size_t)cvd_round_up(cvd_max((int64_t)bytes, 1), CVD_ALIGNMENT);
    pthread_mutex_lock(&heap->lock);
    const bool fits = cvd_extents_take(&heap->extents, rounded, &item->extent);
    pthread_mutex_unlock(&heap->lock);
    pool->refused_bytes = fits ? 0 : rounded;
    if (!fits)
        return cvd_fail(err, CVD_ENOMEM,
                        "the %.1f MiB for weights have no room for %zu B more (--model-memory)",
                        (double)heap->extents.total_bytes / (1 << 20), bytes);
    item->heap = heap;
    item->d_packed = (char *)heap->d_memory + item->extent.offset;
    return CVD_OK;
}

void cvd_weight_pool_use_heap(cvd_weight_pool *pool, cvd_weight_heap *heap)
{
    pthread_mutex_lock(&pool->lock);
    pool->heap = heap;
    pthread_mutex_unlock(&pool->lock);
}

cvd_packing cvd_packing_make(const float *source, size_t bytes, cvd_packer *pack,
                             const void *context, const char *layout, ...)
{
    cvd_packing packing = {.source = source, .bytes = bytes, .pack = pack, .context = context};
    va_list arguments;
    va_start(arguments, layout);
    vsnprintf(packing.layout, sizeof packing.layout, layout, arguments);
    va_end(arguments);
    return packing;
}

cvd_status cvd_weight_pool_create(cvd_weight_pool **out, cvd_device *device, cvd_error *err)
{
    cvd_weight_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return cvd_fail(err, CVD_ENOMEM, "create weight pool: out of host memory");
    pool->device = device;
    pthread_mutex_init(&pool->lock, NULL);
    *out = pool;
    return CVD_OK;
}

static void destroy_entry(void *node)
{
    entry *item = node;
    if (item && item->heap) {
        pthread_mutex_lock(&item->heap->lock);
        cvd_extents_give_back(&item->heap->extents, item->extent);
        pthread_mutex_unlock(&item->heap->lock);
    } else if (item) {
        cvd_device_free(item->device, CVD_MEMORY_DEVICE, item->d_packed);
    }
    free(item);
}

void cvd_weight_pool_destroy(cvd_weight_pool *pool)
{
    if (!pool)
        return;
    tdestroy(pool->entries, destroy_entry);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

size_t cvd_weight_pool_bytes(const cvd_weight_pool *pool)
{
    return pool->bytes;
}

size_t cvd_weight_pool_take_refusal(cvd_weight_pool *pool)
{
    return atomic_exchange(&pool->refused_bytes, 0);
}

static int compare_entries(const void *left, const void *right)
{
    const cvd_packing *a = &((const entry *)left)->packing, *b = &((const entry *)right)->packing;
    if (a->source != b->source)
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return strncmp(a->layout, b->layout, sizeof a->layout);
}

static cvd_status add_entry(cvd_weight_pool *pool, const cvd_packing *packing, const entry **out,
                            cvd_error *err)
{
    cvd_device *device = pool->device;
    entry *item = calloc(1, sizeof *item);
    void *packed = calloc(packing->bytes + 1, 1);
    if (!item || !packed) {
        cvd_error_set(err, CVD_ENOMEM, "out of host memory for %zu B", packing->bytes);
        goto fail;
    }
    *item = (entry){.device = device, .packing = *packing};
    if (place_entry(item, pool, err))
        goto fail;
    packing->pack(packed, packing->source, packing->context);
    if (device->backend->upload(device, item->d_packed, packed, packing->bytes, err))
        goto fail;
    if (!tsearch(item, &pool->entries, compare_entries)) {
        cvd_error_set(err, CVD_ENOMEM, "out of host memory");
        goto fail;
    }
    free(packed);
    pool->bytes += packing->bytes;
    *out = item;
    return CVD_OK;
fail:
    free(packed);
    destroy_entry(item);
    return cvd_wrap(err, "pack weights as %s", packing->layout);
}

cvd_status cvd_weight_pool_get(cvd_weight_pool *pool, const cvd_packing *packing,
                               const void **d_packed, cvd_error *err)
{
    pthread_mutex_lock(&pool->lock);
    entry *const *found = tfind(&(entry){.packing = *packing}, &pool->entries, compare_entries);
    const entry *item = found ? *found : NULL;
    const cvd_status status = item ? CVD_OK : add_entry(pool, packing, &item, err);
    pthread_mutex_unlock(&pool->lock);
    if (item)
        *d_packed = item->d_packed;
    return status;
}

static void copy_floats(void *packed, const float *source, const void *count)
{
    memcpy(packed, source, *(const size_t *)count * sizeof *source);
}

cvd_status cvd_weight_pool_floats(cvd_weight_pool *pool, const float *source, size_t count,
                                  size_t padded_count, const float **d_floats, cvd_error *err)
{
    assert(padded_count >= count);
    const cvd_packing packing = cvd_packing_make(source, padded_count * sizeof *source, copy_floats,
                                                 &count, "%zu floats", count);
    const void *d_packed = NULL;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &d_packed, err));
    *d_floats = d_packed;
    return CVD_OK;
}
