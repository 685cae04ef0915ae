/* overrides.c: `convd cache pin` and `convd cache ban`. */
#include "cli/commands/cache/files.h"
#include "cli/models/setup.h"
#include "cpu/cpu.h"
#include "tune/cache/listing.h"
#include "tune/cache/overrides_edit.h"

#include <stdio.h>
#include <string.h>

/* "ALGORITHM" or "ALGORITHM CONFIGURATION", with any spaces between words, as a table has them. */
static cvd_status parse_candidate(const char *text, cvd_candidate_name *out, cvd_error *err)
{
    *out = (cvd_candidate_name){0};
    for (const char *at = text + strspn(text, " "); *at; at += strspn(at, " ")) {
        const bool first = !out->algorithm[0];
        char *part = first ? out->algorithm : out->config;
        const size_t used = strlen(part), length = strcspn(at, " ");
        const size_t room = (first ? sizeof out->algorithm : sizeof out->config) - used;
        if ((size_t)snprintf(part + used, room, "%s%.*s", used ? " " : "", (int)length, at) >= room)
            return cvd_fail(err, CVD_EINVAL, "\"%.200s\" is too long to name a candidate", text);
        at += length;
    }
    return out->algorithm[0] ? CVD_OK : cvd_fail(err, CVD_EINVAL, "the candidate is empty");
}

static bool has_algorithm(const cvd_backend *backend, const char *name)
{
    for (size_t i = 0; i < backend->algorithm_count; i++)
        if (strcmp(backend->algorithms[i]->name, name) == 0)
            return true;
    return false;
}

/* Refuses an unknown name, so that a mistyped ban does not seem to work. */
static cvd_status check_known(const cvd_settings *settings, const cvd_candidate_name *name,
                              cvd_error *err)
{
    for (size_t i = 0; i < settings->caches.count; i++)
        if (cvd_cache_mentions(settings->caches.items[i], name))
            return CVD_OK;
    const cvd_backend *cuda;
    if (!name->config[0] && (has_algorithm(&cvd_cpu_backend, name->algorithm) ||
                             (cvd_backend_load(&cuda, CVD_CUDA_MODULE, err) == CVD_OK &&
                              has_algorithm(cuda, name->algorithm))))
        return CVD_OK;
    return cvd_fail(err, CVD_ENOENT,
                    "the cache knows no candidate \"%s\"; `convd explain` lists them",
                    settings->operands[0]);
}

static cvd_status apply_to_model(const cvd_loaded_model *loaded, cvd_override_edit edit,
                                 const char *path, cvd_row_counts *counts, cvd_error *err)
{
    const cvd_batch_list buckets = cvd_setup_buckets(loaded);
    for (const cvd_model *model = loaded->model; model; model = model->next_shape) {
        const cvd_tuning_job job =
            cvd_instance_job(model, &loaded->options, buckets.items, buckets.count);
        cvd_row_counts of_shape = {0};
        edit.job = &job;
        const cvd_status status = cvd_override_apply(&edit, path, &of_shape.rules, err);
        const bool may_suit_another = status == CVD_EINVAL || status == CVD_ENOENT;
        if (status != CVD_OK && !may_suit_another)
            return status;
        counts->rules += of_shape.rules;
    }
    return counts->rules > 0 ? CVD_OK : err->status;
}

static cvd_status apply(const cvd_settings *settings, const cvd_setup *setup,
                        cvd_override_edit edit, cvd_error *err)
{
    const char *path;
    CVD_TRY(cvd_written_cache(settings, &path, err));
    if (setup->model_count == 0 && !edit.undo)
        CVD_TRY(check_known(settings, &edit.name, err));
    edit.device = setup->device;
    cvd_row_counts counts = {0};
    if (setup->model_count > 0)
        CVD_TRY(apply_to_model(&setup->models[0], edit, path, &counts, err));
    else
        CVD_TRY(cvd_override_apply(&edit, path, &counts.rules, err));
    return cvd_print_row_counts(settings, path, edit.undo ? "deleted" : "added", &counts, err);
}

static cvd_exit pin_or_ban(const cvd_settings *settings, bool is_pin, cvd_error *err)
{
    const cvd_cache_settings *given = &settings->cache;
    cvd_override_edit edit = {
        .is_pin = is_pin, .undo = given->undo, .note = given->note, .layer = given->layer};
    if (parse_candidate(settings->operands[0], &edit.name, err))
        return CVD_EXIT_USAGE;
    if (settings->model_count == 0 && (given->layer || (is_pin && !given->undo)))
        return cvd_fail_usage(err, "%s needs a model after the candidate",
                              given->layer ? "--layer" : "a pin");
    cvd_setup setup = {0};
    cvd_exit outcome = CVD_EXIT_DONE;
    if (settings->model_count > 0 || given->gpu)
        outcome = cvd_setup_open_named(&setup, settings, err);
    if (outcome == CVD_EXIT_DONE)
        outcome = cvd_exit_for(apply(settings, &setup, edit, err));
    cvd_setup_close(&setup);
    return outcome;
}

cvd_exit cvd_command_cache_pin(const cvd_settings *settings, cvd_error *err)
{
    return pin_or_ban(settings, true, err);
}

cvd_exit cvd_command_cache_ban(const cvd_settings *settings, cvd_error *err)
{
    return pin_or_ban(settings, false, err);
}
