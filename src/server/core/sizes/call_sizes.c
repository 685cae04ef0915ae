/* Calls to a model whose requests choose their sizes. A size that has no shape yet is prepared on a
 * thread of its own, and meanwhile the call keeps its tensors in ordinary memory. */
#include "server/core/call_internal.h"

#include "engine/sizes/size_cache.h"
#include "server/core/sizes/size_room.h"

#include <stdlib.h>

typedef struct {
    cvd_work work;
    cvd_instance *shape;
} completion;

static void complete(void *context)
{
    completion *job = context;
    cvd_instance_complete_size(job->shape);
    cvd_instance_release(job->shape);
    free(job);
}

/* It goes in the pool's own lane, so that the model's next new size need not wait for it. */
static void complete_later(cvd_call *call)
{
    completion *job = malloc(sizeof *job);
    if (!job)
        return;
    *job = (completion){{.run = complete, .context = job}, cvd_instance_retain(call->instance)};
    cvd_thread_pool_post(call->service->sizers, &job->work);
}

static void take_shape(cvd_call *call, cvd_instance *shape)
{
    cvd_instance_release(call->instance);
    call->instance = shape;
    call->sizing.has_shape = true;
    call->sizing.wanted = NULL;
}

bool cvd_call_find_shape(cvd_call *call, const cvd_shape *sizes, int rows)
{
    bool is_partial = false;
    cvd_instance *shape = call->sizing.has_shape
                              ? NULL
                              : cvd_instance_find_size(call->instance, sizes, rows, &is_partial);
    if (shape)
        take_shape(call, shape);
    if (is_partial)
        complete_later(call);
    return call->sizing.has_shape;
}

cvd_status cvd_call_need_shape(cvd_call *call, const cvd_shape *sizes, int rows, cvd_error *err)
{
    if (cvd_call_find_shape(call, sizes, rows))
        return CVD_OK;
    call->sizing.wanted = sizes;
    call->sizing.rows = rows;
    return cvd_fail(err, CVD_EBUSY, "its size has not been prepared");
}

/* Under --model-memory, a size's tables and packings come out of the budget that all models share.
 * After a refusal it is built again only once something has been freed. */
static cvd_status build_shape(cvd_call *call, const cvd_shape *sizes, cvd_error *err)
{
    cvd_call_sizing *sizing = &call->sizing;
    const uint64_t frees = call->service->registry.frees;
    if (sizing->refusals && sizing->frees == frees)
        return CVD_ENOMEM;
    sizing->frees = frees;
    cvd_instance *shape;
    CVD_TRY(cvd_instance_prepare_size(&shape, call->instance, sizes, sizing->rows, err));
    take_shape(call, shape);
    return CVD_OK;
}

cvd_status cvd_call_prepare_shape(cvd_call *call, cvd_error *err)
{
    cvd_call_sizing *sizing = &call->sizing;
    const cvd_shape *sizes = sizing->wanted;
    sizing->wanted = NULL;
    CVD_TRY(cvd_checkpoint_pass(cvd_call_checkpoint(call), err));
    CVD_TRY(cvd_call_check_timeout(call, call->waited_ns,
                                   sizing->refusals ? "in the wait for room in --model-memory"
                                                    : "while other sizes were prepared",
                                   err));
    if (cvd_call_find_shape(call, sizes, sizing->rows)) /* by a call ahead of this one */
        return CVD_OK;
    const cvd_status status = build_shape(call, sizes, err);
    const size_t budget_bytes = call->service->options.model_memory_bytes;
    if (status != CVD_ENOMEM || !budget_bytes)
        return status;
    if (cvd_size_seek_room(call))
        sizing->wanted = sizes;
    return cvd_fail(err, CVD_ENOMEM,
                    "the %.3g MiB of --model-memory have no room for the weights and tables of "
                    "this size; try again, or send a smaller one",
                    (double)budget_bytes / 0x1p20);
}

cvd_status cvd_call_keep_early(cvd_call *call, cvd_error *err)
{
    cvd_call_sizing *sizing = &call->sizing;
    if (sizing->early)
        return CVD_OK;
    const int count = call->tensors.model->graph->input_count;
    if (!(sizing->early = calloc((size_t)count, sizeof *sizing->early)))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    sizing->early_count = count;
    return CVD_OK;
}

cvd_status cvd_call_write_early(cvd_call *call, cvd_error *err)
{
    for (int port = 0; port < call->sizing.early_count; port++) {
        const cvd_text *bytes = &call->sizing.early[port];
        if (bytes->failed)
            return cvd_fail(err, CVD_ENOMEM, "out of host memory");
        if (bytes->length > 0)
            cvd_request_write(call->request, port, 0, bytes->data, bytes->length);
    }
    cvd_call_free_early(call);
    return CVD_OK;
}

void cvd_call_free_early(cvd_call *call)
{
    for (int port = 0; port < call->sizing.early_count; port++)
        cvd_text_free(&call->sizing.early[port]);
    free(call->sizing.early);
    call->sizing.early = NULL;
    call->sizing.early_count = 0;
}
