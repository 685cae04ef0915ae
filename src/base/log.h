/* log.h: one line on stderr per call, from any thread. Control characters are escaped, so text that
 * came from a user can neither start a new line nor drive a terminal. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A message is cut short at 2 KiB. */
void cvd_log(const char *level, const char *format, ...) CVD_PRINTF(2);
#define cvd_log_info(...) cvd_log("info", __VA_ARGS__)
#define cvd_log_warning(...) cvd_log("warning", __VA_ARGS__)
#define cvd_log_error(...) cvd_log("error", __VA_ARGS__)
void cvd_log_long_error(const char *message); /* of any length */

typedef struct {
    const char *key;
    const char *text; /* NULL for a number */
    double number;
} cvd_log_field;

/* A warning with values that a program can pick out. */
void cvd_log_fields(const char *message, const cvd_log_field *fields, size_t count);

/* From now on each line is a JSON object. */
void cvd_log_use_json(void);

/* From now on a thread writes the lines, so that no caller waits for whoever reads stderr. Once
 * that reader is 1 MiB behind, lines are dropped and counted. Call it once. */
void cvd_log_detach(void);
/* Waits, for a second at most, until all is written. A normal exit does so too. */
void cvd_log_flush(void);
uint64_t cvd_log_dropped_lines(void);
