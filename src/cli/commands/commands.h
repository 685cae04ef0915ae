/* commands.h: the commands, each in a file of its own. */
#pragma once

#include "cli/options/settings.h"

typedef enum { CVD_EXIT_DONE, CVD_EXIT_FAILED, CVD_EXIT_USAGE } cvd_exit;

/* Unless one gives CVD_EXIT_DONE, it has filled *err for main to log. */
typedef cvd_exit cvd_command(const cvd_settings *settings, cvd_error *err);

typedef struct {
    const char *name, *operands, *summary;
    cvd_command *run;
} cvd_command_entry;

cvd_command cvd_command_serve, cvd_command_tune, cvd_command_explain, cvd_command_bench;
cvd_command cvd_command_run;
cvd_command cvd_command_bench_layers; /* bench --layers */
cvd_command cvd_command_bench_url;    /* bench --url */

cvd_command cvd_command_convert, cvd_command_calibrate;

cvd_command cvd_command_cache_list, cvd_command_cache_export, cvd_command_cache_merge;
cvd_command cvd_command_cache_check, cvd_command_cache_prune;
cvd_command cvd_command_cache_pin, cvd_command_cache_ban;

/* The tuner's child, `convd --racer DEVICE THREADS SM_LIMIT`. It is internal, and it reads
 * no variable and no configuration. */
#define CVD_RACER_COMMAND "--racer"
cvd_exit cvd_command_racer(const char *device_text, const char *threads_text,
                           const char *sm_limit_text, cvd_error *err);

/* Fills *err, and gives the exit status for a wrong command line. */
#define cvd_fail_usage(err, ...) (cvd_error_set(err, CVD_EINVAL, __VA_ARGS__), CVD_EXIT_USAGE)

static inline cvd_exit cvd_exit_for(cvd_status status)
{
    return status == CVD_OK ? CVD_EXIT_DONE : CVD_EXIT_FAILED;
}
