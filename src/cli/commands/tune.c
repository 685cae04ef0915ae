#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/models/broken.h"
#include "cli/models/setup.h"
#include "cli/output.h"

#include <inttypes.h>

static const cvd_column columns[] = {
    {"model", "model", CVD_CELL_TEXT, 0},
    {"version", "version", CVD_CELL_TEXT, 0},
    {"device", "device", CVD_CELL_TEXT, 0},
    {"precision", "precision", CVD_CELL_TEXT, 0},
    {"max_batch", "max batch", CVD_CELL_FIXED, 0},
    {"races", "races", CVD_CELL_FIXED, 0},
    {"cache_hits", "cache hits", CVD_CELL_FIXED, 0},
    {"seconds", "seconds", CVD_CELL_FIXED, 1},
    {"plan_hash", "plan", CVD_CELL_TEXT, 0},
    {0},
};

static cvd_status tune_model(const cvd_setup *setup, cvd_loaded_model *loaded, cJSON *row,
                             cvd_error *err)
{
    /* --tuning is overridden, so that a frozen service's own options can fill its cache. */
    if (loaded->options.tuning != CVD_TUNING_RACE)
        cvd_log_info("model %s: tune races whatever is missing, so --tuning does not apply",
                     loaded->model->name);
    loaded->options.tuning = CVD_TUNING_RACE;

    const int64_t start_ns = cvd_now_ns();
    const cvd_tuning_counts before = cvd_tuner_counts(setup->tuner);
    cvd_tuned_totals tuned;
    CVD_TRY(cvd_setup_tune_all(setup, loaded, &tuned, err));
    const cvd_tuning_counts after = cvd_tuner_counts(setup->tuner);
    const cvd_tuning_job job = cvd_instance_job(loaded->model, &loaded->options, NULL, 0);
    cvd_put_job(row, "model", &job, setup->device);
    cvd_put_formatted(row, "version", "%" PRId64, loaded->model->version);
    cvd_put_count(row, "max_batch", (uint64_t)loaded->options.max_batch);
    cvd_put_count(row, "input_shapes", tuned.shapes);
    cvd_put_size_limit(row, loaded->model);
    cvd_put_hash(row, "plan_hash", tuned.summary.hash);
    cvd_put_text(row, "source", tuned.summary.source);
    cvd_put_count(row, "races", after.races - before.races);
    cvd_put_count(row, "cache_hits", after.cache_hits - before.cache_hits);
    cvd_put_count(row, "provisional_plans", after.provisional_plans - before.provisional_plans);
    cvd_put_measure(row, "seconds", cvd_seconds_since(start_ns));
    return CVD_OK;
}

static cvd_status tune_all(const cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    cJSON *rows = cJSON_CreateArray();
    for (size_t i = 0; i < setup->model_count; i++)
        if (tune_model(setup, &setup->models[i], cvd_put_row(rows), err))
            cvd_mark_broken(&setup->models[i], err);
    cvd_status status = cvd_refuse_broken(setup, "", err) == CVD_EXIT_DONE ? CVD_OK : err->status;
    if (status == CVD_OK && !cvd_tuner_counts(setup->tuner).all_stored)
        status = cvd_fail(err, CVD_EIO, "not all results could be stored in %s",
                          settings->caches.items[settings->caches.count - 1]);
    if (status == CVD_OK)
        return cvd_print_rows(rows, settings->json, columns, err);
    cJSON_Delete(rows);
    return status;
}

cvd_exit cvd_command_tune(const cvd_settings *settings, cvd_error *err)
{
    if (settings->caches.count == 0)
        return cvd_exit_for(cvd_fail(err, CVD_ENOENT, "there is no cache to fill; give --cache"));
    cvd_setup setup;
    cvd_exit outcome = cvd_setup_open_renewing(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(tune_all(&setup, settings, err));
    cvd_setup_close(&setup);
    return outcome;
}
