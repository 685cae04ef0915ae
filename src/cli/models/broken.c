#include "cli/models/broken.h"

#include "base/log.h"

#include <string.h>

void cvd_mark_broken(cvd_loaded_model *loaded, const cvd_error *failure)
{
    loaded->failure = *failure;
    cvd_model_destroy(loaded->model);
    loaded->model = NULL;
}

size_t cvd_count_broken(const cvd_setup *setup)
{
    size_t count = 0;
    for (size_t i = 0; i < setup->model_count; i++)
        count += setup->models[i].failure.status != CVD_OK;
    return count;
}

/* A reader's errors name the file, and those of later stages the model. */
static cvd_error named_failure(const cvd_setup *setup, const cvd_loaded_model *loaded)
{
    cvd_error failure = loaded->failure;
    if (setup->model_count > 1 && !failure.names_model)
        cvd_wrap(&failure, "model %s", loaded->name);
    return failure;
}

void cvd_log_broken(const cvd_setup *setup)
{
    for (size_t i = 0; i < setup->model_count; i++)
        if (setup->models[i].failure.status)
            cvd_log_error("%s", named_failure(setup, &setup->models[i]).text);
}

static void name_all(const cvd_setup *setup, const char *advice, cvd_error *err)
{
    const size_t count = cvd_count_broken(setup);
    cvd_text list = {0};
    cvd_text_printf(&list, "%zu of %zu models cannot be used", count, setup->model_count);
    for (size_t i = 0, listed = 0; i < setup->model_count; i++)
        if (setup->models[i].failure.status)
            cvd_text_printf(&list, "%s%s", listed++ ? ", " : ": ", setup->models[i].name);
    if (!list.failed && list.length + strlen(advice) < sizeof err->text) {
        cvd_error_set(err, CVD_EINVAL, "%s%s", list.data, advice);
    } else {
        if (!list.failed)
            cvd_log_long_error(list.data);
        cvd_error_set(err, CVD_EINVAL, "stopped by the %zu models named above%s", count, advice);
    }
    cvd_text_free(&list);
}

cvd_exit cvd_refuse_broken(const cvd_setup *setup, const char *advice, cvd_error *err)
{
    const cvd_loaded_model *last = NULL;
    bool all_misconfigured = true;
    for (size_t i = 0; i < setup->model_count; i++) {
        if (setup->models[i].failure.status) {
            last = &setup->models[i];
            all_misconfigured &= last->misconfigured;
        }
    }
    if (!last)
        return CVD_EXIT_DONE;
    if (cvd_count_broken(setup) == 1) {
        const cvd_error only = named_failure(setup, last);
        cvd_error_set(err, only.status, "%s%s", only.text, advice);
    } else {
        cvd_log_broken(setup);
        name_all(setup, advice, err);
    }
    return all_misconfigured ? CVD_EXIT_USAGE : CVD_EXIT_FAILED;
}
