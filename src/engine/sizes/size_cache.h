/* size_cache.h: the shapes that a model has for sizes which its requests chose. The least recently
 * used ones make room for others. Safe to use from any thread.
 *
 * `instance` is any shape of a model that has open axes. Sizes are as in graph/open_axes.h. */
#pragma once

#include "engine/instance.h"
#include "planner/buckets.h"

enum { CVD_MAX_CACHED_SIZES = 64, CVD_REPORTED_SIZES = 10 };

typedef struct cvd_size_cache cvd_size_cache;

/* For a model that has just been planned. It makes room for the largest size. The caller destroys
 * *out before the model, after a failure too. */
cvd_status cvd_size_cache_create(cvd_size_cache **out, cvd_instance *first, const cvd_tuner *tuner,
                                 cvd_error *err);
void cvd_size_cache_destroy(cvd_size_cache *cache); /* accepts NULL */

/* A reference to the shape for those sizes and rows, or NULL if it must be prepared. It is quick.
 * If it sets *is_partial, the caller is to pass the shape to cvd_instance_complete_size. */
cvd_instance *cvd_instance_find_size(cvd_instance *instance, const cvd_shape *sizes, int rows,
                                     bool *is_partial);
/* The same, but it builds, plans and binds a shape that is missing, on the caller's thread. For one
 * row it may leave the larger batches for later; 0 rows stands for as many as fit. CVD_EINVAL says
 * what the model would take. */
cvd_status cvd_instance_prepare_size(cvd_instance **out, cvd_instance *instance,
                                     const cvd_shape *sizes, int rows, cvd_error *err);
/* Replaces a shape that takes only one row by one with every batch size that fits. */
void cvd_instance_complete_size(cvd_instance *shape);
/* Forgets the cached sizes of any model, and gives whether that freed some memory. */
bool cvd_instance_drop_sizes(cvd_instance *instance);

typedef struct {
    char name[256]; /* as cvd_sizes_name gives it */
    uint64_t requests;
} cvd_size_count;

typedef struct {
    int cached;
    uint64_t prepared, preparing_ns;
    cvd_bucket_use use[CVD_MAX_BUCKETS]; /* of all such shapes so far, by the first's buckets */
    cvd_size_count commonest[CVD_REPORTED_SIZES]; /* most first */
    int commonest_count;
} cvd_size_report;

/* False, and a zeroed report, for a model without open axes. */
bool cvd_instance_report_sizes(cvd_instance *instance, cvd_size_report *out);
