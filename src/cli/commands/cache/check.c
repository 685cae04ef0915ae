/* check.c: `convd cache check` plans each model exactly as a frozen start does. */
#include "base/log.h"
#include "cli/models/broken.h"
#include "cli/models/setup.h"
#include "cli/output.h"

#include <inttypes.h>
#include <unistd.h>

static const cvd_column columns[] = {
    {"model", "model", CVD_CELL_TEXT, 0},
    {"version", "version", CVD_CELL_TEXT, 0},
    {"device_name", "device", CVD_CELL_TEXT, 0},
    {"precision", "precision", CVD_CELL_TEXT, 0},
    {"buckets", "batch sizes", CVD_CELL_FIXED, 0},
    {"locked_plans", "locked", CVD_CELL_FIXED, 0},
    {"provisional_plans", "provisional", CVD_CELL_FIXED, 0},
    {"plan_hash", "plan", CVD_CELL_TEXT, 0},
    {0},
};

static cvd_status check_model(const cvd_setup *setup, cvd_loaded_model *loaded, cJSON *row,
                              cvd_error *err)
{
    loaded->options.tuning = CVD_TUNING_FROZEN;
    cvd_tuned_totals tuned;
    CVD_TRY(cvd_setup_tune_all(setup, loaded, &tuned, err));
    cvd_put_text(row, "model", loaded->model->name);
    cvd_put_formatted(row, "version", "%" PRId64, loaded->model->version);
    cvd_put_text(row, "device_name", setup->device->name);
    cvd_put_text(row, "device_key", setup->device->key);
    cvd_put_text(row, "precision", cvd_precision_name(loaded->options.precision));
    cvd_put_count(row, "buckets", (uint64_t)cvd_setup_buckets(loaded).count);
    cvd_put_count(row, "input_shapes", tuned.shapes);
    cvd_put_size_limit(row, loaded->model);
    cvd_put_count(row, "locked_plans", tuned.locked);
    cvd_put_count(row, "provisional_plans", tuned.provisional);
    cvd_put_hash(row, "plan_hash", tuned.summary.hash);
    return CVD_OK;
}

/* Goes on after a miss, so that the log lists every model's. */
static cvd_status check_all(const cvd_setup *setup, bool as_json, cvd_error *err)
{
    cJSON *rows = cJSON_CreateArray();
    for (size_t i = 0; i < setup->model_count; i++)
        if (check_model(setup, &setup->models[i], cvd_put_row(rows), err))
            cvd_mark_broken(&setup->models[i], err);
    if (cvd_refuse_broken(setup, "", err) == CVD_EXIT_DONE)
        return cvd_print_rows(rows, as_json, columns, err);
    cJSON_Delete(rows);
    return cvd_wrap(err, "a frozen start would fail");
}

cvd_exit cvd_command_cache_check(const cvd_settings *settings, cvd_error *err)
{
    /* Other commands create the last cache if it is absent. This one only reads it. */
    const cvd_text_list *caches = &settings->caches;
    if (caches->count > 0 && access(caches->items[caches->count - 1], F_OK) != 0)
        cvd_log_warning("tuning cache %s does not exist", caches->items[caches->count - 1]);
    cvd_setup setup;
    cvd_exit outcome = cvd_setup_open_named(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(check_all(&setup, settings->json, err));
    cvd_setup_close(&setup);
    return outcome;
}
