/* setup_tuning.c: tuning a setup's models without making instances of them. */
#include "cli/models/setup.h"

#include "planner/buckets.h"

#include <assert.h>
#include <stdlib.h>

cvd_batch_list cvd_setup_buckets(const cvd_loaded_model *loaded)
{
    static_assert((int)CVD_MAX_BUCKETS <= (int)CVD_MAX_LIST, "a batch list holds every bucket");
    cvd_batch_list buckets;
    buckets.count =
        cvd_bucket_sizes(loaded->model->graph, loaded->options.max_batch, buckets.items);
    return buckets;
}

cvd_status cvd_setup_tune(const cvd_setup *setup, const cvd_loaded_model *loaded,
                          const cvd_batch_list *batches, cvd_tuned *out, cvd_error *err)
{
    const cvd_model *model = loaded->model;
    *out = (cvd_tuned){
        .job = cvd_instance_job(model, &loaded->options, batches->items, batches->count)};
    if (!model->graph->batched && (batches->count > 1 || batches->items[0] != 1)) {
        cvd_error_set(err, CVD_EINVAL, "model %s is not batched, so --batches must be 1",
                      model->name);
        err->names_model = true;
        return CVD_EINVAL;
    }
    if (cvd_tuner_plan(setup->tuner, &out->job, out->plans, err))
        return cvd_model_wrap(model, err);
    return CVD_OK;
}

cvd_status cvd_setup_tune_each(const cvd_setup *setup, cvd_model *const *models, size_t count,
                               const cvd_instance_options *options, const cvd_batch_list *batches,
                               cvd_tuned **out, cvd_error *err)
{
    if (!(*out = calloc(count + 1, sizeof **out)))
        return cvd_fail(err, CVD_ENOMEM, "tune: out of host memory");
    for (size_t i = 0; i < count; i++) {
        const cvd_loaded_model loaded = {.model = models[i], .options = *options};
        CVD_TRY(cvd_setup_tune(setup, &loaded, batches, &(*out)[i], err));
    }
    return CVD_OK;
}

void cvd_tuned_free_each(cvd_tuned *tuned, size_t count)
{
    for (size_t i = 0; tuned && i < count; i++)
        cvd_tuned_free(&tuned[i]);
    free(tuned);
}

cvd_status cvd_setup_tune_all(const cvd_setup *setup, const cvd_loaded_model *loaded,
                              cvd_tuned_totals *out, cvd_error *err)
{
    const cvd_batch_list buckets = cvd_setup_buckets(loaded);
    *out = (cvd_tuned_totals){0};
    cvd_status status = CVD_OK;
    for (cvd_loaded_model at = *loaded; at.model && !status; at.model = at.model->next_shape) {
        cvd_tuned tuned;
        status = cvd_setup_tune(setup, &at, &buckets, &tuned, err);
        for (int i = 0; status == CVD_OK && i < buckets.count; i++) {
            cvd_plan_summary_add(&out->summary, &tuned.plans[i], 1);
            out->locked += tuned.plans[i].locked;
            out->provisional += tuned.plans[i].provisional;
        }
        out->shapes++;
        cvd_tuned_free(&tuned);
    }
    return status;
}

void cvd_tuned_free(cvd_tuned *tuned)
{
    for (int i = 0; i < tuned->job.batch_count; i++)
        cvd_plan_free(&tuned->plans[i]);
}
