#include "engine/internal.h"

#include "base/arith.h"
#include "base/host_limits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rows that find no staging wait in ordinary memory. The CPU reads them there just as fast, so its
 * staging only spares page faults. A GPU's has to hold the batches that keep the device busy. */
enum { CPU_STAGING_BYTES = 32 << 20, GPU_STAGING_BYTES = 256 << 20, MOST_STAGING_BYTES = 1 << 30 };

/* Requests time out, and parked results move on, even while every worker is busy. */
static void *attend_overdue(void *argument)
{
    cvd_scheduler *scheduler = argument;
    pthread_setname_np(pthread_self(), "convd-timer");
    for (cvd_tickets expired, parked; cvd_scheduler_take_overdue(scheduler, &expired, &parked);) {
        for (cvd_ticket *ticket; (ticket = TAILQ_FIRST(&expired));) {
            cvd_request *request = (cvd_request *)ticket;
            TAILQ_REMOVE(&expired, ticket, link);
            cvd_request_expire(request);
            cvd_request_deliver(request, false);
        }
        for (cvd_ticket *ticket; (ticket = TAILQ_FIRST(&parked));) {
            TAILQ_REMOVE(&parked, ticket, link);
            cvd_request_deliver((cvd_request *)ticket, true);
        }
    }
    return NULL;
}

cvd_status cvd_engine_create(cvd_engine **out, cvd_device *const *devices, int device_count,
                             const cvd_engine_options *options, cvd_error *err)
{
    cvd_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return cvd_fail(err, CVD_ENOMEM, "create the engine: out of host memory");
    engine->options = *options;
    engine->offloads = devices[0]->backend->stages_rows;
    engine->device_count = device_count;
    memcpy(engine->devices, devices, (size_t)device_count * sizeof(cvd_device *));
    atomic_init(&engine->references, 1);
    pthread_mutex_init(&engine->lock, NULL);
    if (cvd_scheduler_create(&engine->scheduler, device_count, engine->offloads, err) == CVD_OK) {
        const int code = pthread_create(&engine->timer, NULL, attend_overdue, engine->scheduler);
        engine->has_timer = code == 0;
        if (code != 0)
            cvd_error_set(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
    }
    if (!engine->has_timer) {
        cvd_engine_release(engine);
        return err->status;
    }
    *out = engine;
    return CVD_OK;
}

void cvd_engine_release(cvd_engine *engine)
{
    if (!engine || atomic_fetch_sub(&engine->references, 1) > 1)
        return;
    cvd_engine_unclaim(engine, &engine->reservation);
    if (engine->scheduler)
        cvd_scheduler_close(engine->scheduler);
    if (engine->has_timer)
        pthread_join(engine->timer, NULL);
    for (int i = 0; i < engine->worker_count; i++)
        cvd_worker_join(engine->workers[i]);
    for (int i = 0; i < engine->device_count; i++)
        cvd_weight_heap_destroy(engine->weight_heaps[i]);
    cvd_scheduler_destroy(engine->scheduler);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

static size_t usual_staging_bytes(const cvd_engine *engine)
{
    return engine->offloads ? (size_t)engine->device_count * GPU_STAGING_BYTES : CPU_STAGING_BYTES;
}

size_t cvd_engine_staging_for(const cvd_engine *engine, const cvd_instance_options *options,
                              size_t slot_bytes)
{
    if (engine->options.staging_bytes)
        return engine->options.staging_bytes;
    const double devices = engine->device_count, slot = (double)slot_bytes;
    const double running = devices * options->workers * options->max_batch * slot;
    /* Half as much again as uploads, queue and batches can hold, since no model may take it all. */
    const double all = 1.5 * (2.0 * options->max_queue * slot + running);
    const double busy = engine->offloads ? fmin(running, devices * MOST_STAGING_BYTES) : 0;
    return (size_t)fmin(all, fmax(fmax((double)usual_staging_bytes(engine), busy), slot));
}

void cvd_engine_expect(cvd_engine *engine, cvd_memory_claim *claim, cvd_needs needs, int workers)
{
    pthread_mutex_lock(&engine->lock);
    cvd_needs_include(&claim->needs, &needs);
    claim->workers = workers;
    if (!claim->expected)
        LIST_INSERT_HEAD(&engine->expected, claim, link);
    claim->expected = true;
    pthread_mutex_unlock(&engine->lock);
}

static void stop_expecting(cvd_memory_claim *claim)
{
    if (claim->expected)
        LIST_REMOVE(claim, link);
    claim->expected = false;
}

/* What would serve all the expected models that use each device's worker of that rank. */
static cvd_needs expected_needs(const cvd_engine *engine, int rank)
{
    cvd_needs most = {0};
    size_t all_staging = 0;
    for (const cvd_memory_claim *at = LIST_FIRST(&engine->expected); at; at = LIST_NEXT(at, link)) {
        if (rank < at->workers)
            cvd_needs_include(&most, &at->needs);
        all_staging += at->needs.staging_bytes;
    }
    const int64_t shared = cvd_min((int64_t)all_staging, (int64_t)usual_staging_bytes(engine));
    if (!engine->options.staging_bytes)
        cvd_needs_include(&most, &(cvd_needs){.staging_bytes = (size_t)shared});
    return most;
}

static cvd_status claim_workers(cvd_engine *engine, cvd_memory_claim *claim, cvd_error *err)
{
    const int count = claim->workers * engine->device_count;
    claim->memories = calloc((size_t)count, sizeof *claim->memories);
    if (!claim->memories)
        return cvd_fail(err, CVD_ENOMEM, "set up the workers: out of host memory");
    for (int i = 0; i < count; i++) {
        if (i == engine->worker_count) {
            CVD_TRY(cvd_worker_start(&engine->workers[i], engine, i, err));
            engine->worker_count++;
        }
        const cvd_needs wanted = expected_needs(engine, i / engine->device_count);
        if (cvd_handle_claim(engine->workers[i]->handle, &claim->needs, &wanted,
                             &claim->memories[i], err))
            return i == 0 ? err->status : cvd_wrap(err, "worker %d of %d", i + 1, count);
    }
    return CVD_OK;
}

static cvd_status claim_all(cvd_engine *engine, cvd_memory_claim *claim, cvd_error *err)
{
    for (int i = 0; i < engine->device_count && engine->options.weight_bytes; i++)
        if (!engine->weight_heaps[i])
            CVD_TRY(cvd_weight_heap_create(&engine->weight_heaps[i], engine->devices[i],
                                           engine->options.weight_bytes, err));
    CVD_TRY(claim_workers(engine, claim, err));
    const cvd_block_request staging = {.device = engine->devices[0],
                                       .kind = CVD_MEMORY_PINNED,
                                       .needed_bytes = claim->needs.staging_bytes,
                                       .wanted_bytes = expected_needs(engine, 0).staging_bytes,
                                       .purpose = "the requests' inputs",
                                       .options = "--max-queue, --max-batch or --workers"};
    return cvd_block_claim(&engine->staging_blocks, &staging, &claim->staging, err);
}

/* Each block is checked alone, but the CPU's are not touched until they are used. What an earlier
 * model needed too has been checked already. */
static cvd_status check_host(cvd_engine *engine, const cvd_memory_claim *claim,
                             double available_bytes, cvd_error *err)
{
    const cvd_needs *needs = &claim->needs;
    const double bytes = claim->workers * (double)(needs->device_bytes + needs->output_bytes) +
                         (double)(needs->staging_bytes + engine->options.weight_bytes);
    if (engine->offloads || bytes - engine->checked_bytes <= available_bytes) {
        engine->checked_bytes = fmax(engine->checked_bytes, bytes);
        return CVD_OK;
    }
    return cvd_fail(
        err, CVD_ENOMEM,
        "%.1f MiB of memory are needed for the workers and the requests' inputs, but the "
        "host or its cgroup has only %.1f MiB left; lower --max-batch or --workers",
        (bytes - engine->checked_bytes) / (1 << 20), available_bytes / (1 << 20));
}

cvd_status cvd_engine_claim(cvd_engine *engine, cvd_memory_claim *claim, cvd_error *err)
{
    pthread_mutex_lock(&engine->lock);
    cvd_status status = check_host(engine, claim, cvd_available_memory_bytes(""), err);
    if (status == CVD_OK)
        status = claim_all(engine, claim, err);
    stop_expecting(claim);
    pthread_mutex_unlock(&engine->lock);
    /* The rest is left for results, replies and later models. */
    const double spill_bytes = fmin(cvd_available_memory_bytes("") / 2, (double)(SIZE_MAX / 2));
    cvd_scheduler_limit_spill(engine->scheduler, (size_t)spill_bytes);
    return status;
}

void cvd_engine_unclaim(cvd_engine *engine, cvd_memory_claim *claim)
{
    pthread_mutex_lock(&engine->lock);
    stop_expecting(claim);
    for (int i = 0; claim->memories && i < claim->workers * engine->device_count; i++)
        cvd_handle_unclaim(&claim->memories[i]);
    cvd_block_unclaim(claim->staging);
    pthread_mutex_unlock(&engine->lock);
    free(claim->memories);
    *claim = (cvd_memory_claim){0};
}

typedef struct {
    cvd_errand errand;
    const cvd_handle *handle;
} trimming;

static bool trim_handle(cvd_errand *errand, int worker)
{
    (void)worker;
    const cvd_handle *handle = ((trimming *)errand)->handle;
    cvd_blocks_trim(&handle->device_blocks);
    cvd_blocks_trim(&handle->output_blocks);
    return false;
}

void cvd_engine_trim(cvd_engine *engine, cvd_flow *flow)
{
    pthread_mutex_lock(&engine->lock);
    const bool due = !engine->offloads && LIST_EMPTY(&engine->expected);
    for (int i = 0; due && i < engine->worker_count; i++) {
        if (engine->workers[i]->has_served)
            continue;
        trimming job = {{.flow = flow, .step = trim_handle}, engine->workers[i]->handle};
        cvd_scheduler_post(engine->scheduler, i, &job.errand);
        cvd_errand_await(&job.errand);
    }
    pthread_mutex_unlock(&engine->lock);
}

cvd_status cvd_engine_reserve(cvd_engine *engine, const cvd_needs *needs, int workers,
                              cvd_error *err)
{
    cvd_needs reserved = *needs;
    if (engine->options.staging_bytes || !reserved.staging_bytes)
        reserved.staging_bytes = engine->options.staging_bytes ? engine->options.staging_bytes
                                                               : usual_staging_bytes(engine);
    cvd_engine_expect(engine, &engine->reservation, reserved, workers);
    return cvd_engine_claim(engine, &engine->reservation, err);
}

cvd_engine_memory cvd_engine_read_memory(cvd_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    cvd_engine_memory memory = {.pinned_bytes = cvd_blocks_bytes(&engine->staging_blocks)};
    for (int i = 0; i < engine->worker_count; i++) {
        memory.device_bytes += cvd_blocks_bytes(&engine->workers[i]->handle->device_blocks);
        memory.pinned_bytes += cvd_blocks_bytes(&engine->workers[i]->handle->output_blocks);
    }
    for (int i = 0; i < engine->device_count && engine->weight_heaps[i]; i++) {
        memory.weight_heap_bytes += engine->options.weight_bytes;
        memory.weight_heap_used_bytes += cvd_weight_heap_used_bytes(engine->weight_heaps[i]);
    }
    pthread_mutex_unlock(&engine->lock);
    return memory;
}
