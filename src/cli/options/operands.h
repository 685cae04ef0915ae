/* operands.h: a command's arguments other than its flags: models, files or a candidate. */
#pragma once

#include "cli/options/settings.h"

/* Checks their number, and sorts them into settings->models and settings->operands. Models that
 * are given here replace the configuration's. */
cvd_status cvd_operands_take(cvd_settings *settings, cvd_command_id command,
                             const char *const *given, size_t count, cvd_error *err);

/* Then replaces each repository by its models, and checks that the command takes that many. */
cvd_status cvd_operands_find_models(cvd_settings *settings, cvd_command_id command, size_t count,
                                    cvd_error *err);
