/* Many sizes come only once, so a lone row at a new size gets a plan for one row alone. That plan
 * is the same in the complete shape, which is made when the size comes again. */
#include "engine/sizes/size_cache.h"

#include "base/clock.h"
#include "engine/internal.h"
#include "engine/sizes/new_size.h"
#include "engine/sizes/size_tally.h"
#include "graph/open_axes.h"

#include <stdlib.h>
#include <string.h>

typedef struct cached_size {
    TAILQ_ENTRY(cached_size) link;
    cvd_instance *shape;
    bool is_partial, is_being_completed;
    bool is_retired; /* nobody can find it, and it is freed once its requests have ended */
    cvd_shape sizes[];
} cached_size;

TAILQ_HEAD(size_list, cached_size);

struct cvd_size_cache {
    cvd_instance *first;
    cvd_size_planner *planner;
    pthread_mutex_t lock;   /* guards all below; taken before a shape's, and never held for long */
    struct size_list sizes; /* the most recently used first */
    cvd_size_tally tally;
    uint64_t prepared, preparing_ns;
    cvd_bucket_use past_use[CVD_MAX_BUCKETS]; /* of the shapes that have been freed */
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "prepare a size: out of host memory");
}

cvd_status cvd_size_cache_create(cvd_size_cache **out, cvd_instance *first, const cvd_tuner *tuner,
                                 cvd_error *err)
{
    cvd_size_cache *cache = *out = calloc(1, sizeof *cache);
    if (!cache)
        return out_of_memory(err);
    cache->first = first;
    pthread_mutex_init(&cache->lock, NULL);
    TAILQ_INIT(&cache->sizes);
    CVD_TRY(cvd_size_planner_create(&cache->planner, tuner, err));
    return cvd_new_size_provide(first, cache->planner, err);
}

void cvd_size_cache_destroy(cvd_size_cache *cache)
{
    if (!cache)
        return;
    for (cached_size *at = TAILQ_FIRST(&cache->sizes), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        free(at);
    }
    cvd_size_planner_destroy(cache->planner);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static cached_size *look_up(const cvd_size_cache *cache, const cvd_shape *sizes)
{
    const int count = cache->first->model->graph->input_count;
    for (cached_size *at = TAILQ_FIRST(&cache->sizes); at; at = TAILQ_NEXT(at, link)) {
        bool same = !at->is_retired;
        for (int i = 0; same && i < count; i++)
            same = cvd_shape_equal(&at->sizes[i], &sizes[i]);
        if (same)
            return at;
    }
    return NULL;
}

static bool takes_rows(const cached_size *size, int rows)
{
    return size && !(size->is_partial && rows != 1) && rows <= size->shape->info.options.max_batch;
}

static cvd_instance *use(cvd_size_cache *cache, cached_size *size)
{
    TAILQ_REMOVE(&cache->sizes, size, link);
    TAILQ_INSERT_HEAD(&cache->sizes, size, link);
    cvd_size_tally_add(&cache->tally, size->shape->model->shape_name);
    return cvd_instance_retain(size->shape);
}

static cvd_instance *find_listed(const cvd_size_cache *cache, const cvd_shape *sizes)
{
    cvd_instance *at = cache->first;
    while (!cvd_model_has_sizes(at->model, sizes))
        if (!(at = at->next_shape))
            return NULL;
    return cvd_instance_retain(at);
}

cvd_instance *cvd_instance_find_size(cvd_instance *instance, const cvd_shape *sizes, int rows,
                                     bool *is_partial)
{
    *is_partial = false;
    cvd_size_cache *cache = instance->first->sizes;
    cvd_instance *listed = find_listed(cache, sizes);
    if (listed)
        return listed;
    pthread_mutex_lock(&cache->lock);
    cached_size *size = look_up(cache, sizes);
    cvd_instance *shape = takes_rows(size, rows) ? use(cache, size) : NULL;
    if (shape && size->is_partial && !size->is_being_completed)
        *is_partial = size->is_being_completed = true;
    pthread_mutex_unlock(&cache->lock);
    return shape;
}

static void add_use(cvd_bucket_use *total, cvd_instance *shape)
{
    cvd_bucket_use own[CVD_MAX_BUCKETS];
    cvd_instance_read_use(shape, own);
    for (int i = 0; i < shape->info.bucket_count; i++) {
        total[i].batches += own[i].batches;
        total[i].rows += own[i].rows;
        total[i].compute_ns += own[i].compute_ns;
    }
}

/* Keeps that many of the most recently used sizes. Gives whether it freed any. */
static bool trim(cvd_size_cache *cache, int kept)
{
    struct size_list unused = TAILQ_HEAD_INITIALIZER(unused);
    pthread_mutex_lock(&cache->lock);
    for (cached_size *at = TAILQ_FIRST(&cache->sizes), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        at->is_retired = at->is_retired || kept-- <= 0;
        if (!at->is_retired || at->shape->references > 0)
            continue;
        add_use(cache->past_use, at->shape);
        TAILQ_REMOVE(&cache->sizes, at, link);
        TAILQ_INSERT_TAIL(&unused, at, link);
    }
    pthread_mutex_unlock(&cache->lock);
    const bool frees = !TAILQ_EMPTY(&unused);
    for (cached_size *at = TAILQ_FIRST(&unused), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        cvd_instance_remove_shape(at->shape);
        free(at);
    }
    return frees;
}

bool cvd_instance_drop_sizes(cvd_instance *instance)
{
    return instance->first->sizes && trim(instance->first->sizes, 0);
}

/* The caller owns *out. It does not hold the lock. */
static cvd_status build(cached_size **out, cvd_size_cache *cache, const cvd_shape *sizes,
                        bool is_partial, cvd_error *err)
{
    cvd_instance *first = cache->first;
    const size_t bytes = (size_t)first->model->graph->input_count * sizeof *sizes;
    cached_size *size = calloc(1, sizeof *size + bytes);
    if (!size)
        return out_of_memory(err);
    const int most_rows = is_partial ? 1 : first->info.options.max_batch;
    cvd_status status =
        cvd_new_size_add(&size->shape, first, cache->planner, sizes, most_rows, err);
    if (status == CVD_ENOMEM) { /* other sizes' tables may have filled the spare weights */
        trim(cache, 0);
        status = cvd_new_size_add(&size->shape, first, cache->planner, sizes, most_rows, err);
    }
    if (status != CVD_OK) {
        free(size);
        return status;
    }
    memcpy(size->sizes, sizes, bytes);
    size->is_partial = is_partial && size->shape->model->graph->batched;
    *out = size;
    return CVD_OK;
}

/* Gives the entry to use, which is another thread's if that made a complete one meanwhile. */
static cached_size *insert(cvd_size_cache *cache, cached_size *size, int64_t start_ns)
{
    cached_size *other = look_up(cache, size->sizes);
    if (other)
        (other->is_partial ? other : size)->is_retired = true;
    TAILQ_INSERT_HEAD(&cache->sizes, size, link);
    cache->prepared++;
    cache->preparing_ns += (uint64_t)(cvd_now_ns() - start_ns);
    return size->is_retired ? other : size;
}

static cvd_status take(cvd_instance **out, cvd_size_cache *cache, cached_size *size, int rows,
                       cvd_error *err)
{
    if (!takes_rows(size, rows))
        return cvd_fail(err, CVD_EINVAL,
                        "the batch size is %d, expected 1 to %d at %s; send fewer rows at a time, "
                        "or list the size with --input-shape",
                        rows, size->shape->info.options.max_batch, size->shape->model->shape_name);
    *out = use(cache, size);
    return CVD_OK;
}

cvd_status cvd_instance_prepare_size(cvd_instance **out, cvd_instance *instance,
                                     const cvd_shape *sizes, int rows, cvd_error *err)
{
    cvd_size_cache *cache = instance->first->sizes;
    const cvd_instance_options *options = &cache->first->info.options;
    if ((*out = find_listed(cache, sizes)))
        return CVD_OK;
    pthread_mutex_lock(&cache->lock);
    cached_size *size = look_up(cache, sizes);
    const bool is_there = size && (!size->is_partial || rows == 1);
    cvd_status status = is_there ? take(out, cache, size, rows, err) : CVD_OK;
    pthread_mutex_unlock(&cache->lock);
    if (is_there)
        return status;

    /* Where requests wait for a batch to fill, even the first is to share one. */
    const bool is_partial = rows == 1 && options->max_batch > 1 && !options->max_batch_delay_ns;
    const int64_t start_ns = cvd_now_ns();
    trim(cache, CVD_MAX_CACHED_SIZES - 1);
    CVD_TRY(build(&size, cache, sizes, is_partial, err));
    pthread_mutex_lock(&cache->lock);
    status = take(out, cache, insert(cache, size, start_ns), rows, err);
    pthread_mutex_unlock(&cache->lock);
    return status;
}

/* After a failure the partial shape goes on serving lone rows. */
void cvd_instance_complete_size(cvd_instance *shape)
{
    cvd_size_cache *cache = shape->first->sizes;
    const int64_t start_ns = cvd_now_ns();
    pthread_mutex_lock(&cache->lock);
    const cached_size *partial =
        TAILQ_FIRST(&cache->sizes); /* which the caller's reference keeps */
    while (partial->shape != shape)
        partial = TAILQ_NEXT(partial, link);
    const bool is_wanted = !partial->is_retired;
    pthread_mutex_unlock(&cache->lock);
    cached_size *size;
    cvd_error unused;
    if (!is_wanted || build(&size, cache, partial->sizes, false, &unused))
        return;
    pthread_mutex_lock(&cache->lock);
    insert(cache, size, start_ns);
    pthread_mutex_unlock(&cache->lock);
    trim(cache, CVD_MAX_CACHED_SIZES);
}

bool cvd_instance_report_sizes(cvd_instance *instance, cvd_size_report *out)
{
    cvd_size_cache *cache = instance->first->sizes;
    *out = (cvd_size_report){0};
    if (!cache)
        return false;
    pthread_mutex_lock(&cache->lock);
    out->prepared = cache->prepared;
    out->preparing_ns = cache->preparing_ns;
    memcpy(out->use, cache->past_use, sizeof out->use);
    for (cached_size *at = TAILQ_FIRST(&cache->sizes); at; at = TAILQ_NEXT(at, link)) {
        out->cached += !at->is_retired;
        add_use(out->use, at->shape);
    }
    cvd_size_tally_read(&cache->tally, out);
    pthread_mutex_unlock(&cache->lock);
    return true;
}
