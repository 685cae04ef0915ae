/* setup.h: what every command starts with: loaded models, an open device and a tuner. */
#pragma once

#include "cli/commands/commands.h"

typedef struct {
    cvd_model *model;            /* whoever takes it sets this to NULL */
    cvd_model_settings settings; /* completed from config.pbtxt; its strings may dangle */
    cvd_instance_options options;
    char *name;         /* the model's, or for one that could not be read, what its path suggests */
    cvd_error failure;  /* its status is CVD_OK unless the model is broken */
    bool misconfigured; /* the failure lies in the options that were given for it */
} cvd_loaded_model;

/* The tuner points into it, so it must not move while it is open. */
typedef struct {
    cvd_loaded_model *models; /* as in the settings */
    size_t model_count;
    cvd_device *device;
    cvd_tuner *tuner;
    cvd_tuner_options tuner_options;
    const char *racer_argv[6];
    char threads_text[12], sm_limit_text[12];
} cvd_setup;

/* The caller closes the setup, after a failure too. It reads every model, so that a failure names
 * all the broken ones. */
cvd_exit cvd_setup_open(cvd_setup *setup, const cvd_settings *settings, cvd_error *err);
/* The same, but a broken model is no failure: it has only a name and a `failure` of its own.
 * Setting *cancel, which is optional, ends any tuning. */
cvd_exit cvd_setup_open_leniently(cvd_setup *setup, const cvd_settings *settings,
                                  const atomic_bool *cancel, cvd_error *err);
/* The same for `convd tune`, to which provisional results are misses. */
cvd_exit cvd_setup_open_renewing(cvd_setup *setup, const cvd_settings *settings, cvd_error *err);
/* The same, but with --gpu the device is one that the caches describe, and cannot run anything. */
cvd_exit cvd_setup_open_named(cvd_setup *setup, const cvd_settings *settings, cvd_error *err);
void cvd_setup_close(cvd_setup *setup); /* accepts a zeroed one */

/* The two steps that cvd_setup_open takes for each model. The caller frees out->model, after a
 * failure too. */
cvd_status cvd_setup_load(cvd_loaded_model *out, const cvd_model_settings *wanted, cvd_error *err);
cvd_exit cvd_setup_fit(const cvd_setup *setup, cvd_loaded_model *loaded, cvd_error *err);

/* Fills in what the settings leave to the device, and checks that it can do the rest. */
cvd_exit cvd_setup_options(const cvd_setup *setup, const cvd_model_settings *settings, bool batched,
                           cvd_instance_options *out, cvd_error *err);

/* If `auto` falls back to the CPU, *why_cpu says why; otherwise its status is CVD_OK. */
cvd_status cvd_open_device(cvd_device **out, cvd_device_spec spec, int threads, int sm_limit,
                           cvd_error *why_cpu, cvd_error *err);

/* The batch sizes that `serve` has plans for. */
cvd_batch_list cvd_setup_buckets(const cvd_loaded_model *loaded);

/* The plans of one of a model's shapes, for some batch sizes. */
typedef struct {
    cvd_tuning_job job;
    cvd_plan plans[CVD_MAX_LIST];
} cvd_tuned;

/* The model and the batches must outlive *out, which the caller frees, after a failure too. */
cvd_status cvd_setup_tune(const cvd_setup *setup, const cvd_loaded_model *loaded,
                          const cvd_batch_list *batches, cvd_tuned *out, cvd_error *err);
void cvd_tuned_free(cvd_tuned *tuned);

/* Tunes them all before the caller runs any, since a GPU that is in use may refuse the racing
 * process. The caller frees *out with cvd_tuned_free_each, after a failure too. */
cvd_status cvd_setup_tune_each(const cvd_setup *setup, cvd_model *const *models, size_t count,
                               const cvd_instance_options *options, const cvd_batch_list *batches,
                               cvd_tuned **out, cvd_error *err);
void cvd_tuned_free_each(cvd_tuned *tuned, size_t count); /* accepts NULL */

typedef struct {
    cvd_plan_summary summary;
    uint64_t shapes, locked, provisional; /* the last two count plans */
} cvd_tuned_totals;

/* Tunes all that `serve` would: every bucket of every shape. */
cvd_status cvd_setup_tune_all(const cvd_setup *setup, const cvd_loaded_model *loaded,
                              cvd_tuned_totals *out, cvd_error *err);
