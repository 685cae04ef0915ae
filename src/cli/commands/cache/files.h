/* files.h: what the cache commands share. */
#pragma once

#include "cli/commands/commands.h"
#include "tune/cache/maintenance.h"

/* The last --cache, which must be there. */
cvd_status cvd_written_cache(const cvd_settings *settings, const char **out, cvd_error *err);

/* Prints what a command has "added" to the file or "deleted" from it. */
cvd_status cvd_print_row_counts(const cvd_settings *settings, const char *path, const char *action,
                                const cvd_row_counts *counts, cvd_error *err);
