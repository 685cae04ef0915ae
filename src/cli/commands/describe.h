/* describe.h: `convd --describe WHAT` writes the tables of commands and options in another form, so
 * that no copy of them is kept by hand. */
#pragma once

#include "cli/commands/commands.h"

/* what is "manual" (roff), "completion" (bash) or "schema" (JSON Schema of the configuration). */
cvd_exit cvd_describe(const char *what, const cvd_command_entry commands[CVD_COMMAND_COUNT],
                      cvd_error *err);
