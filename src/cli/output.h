/* output.h: results on standard output. A command builds its results once, as JSON; the tables for
 * people are drawn from that, so the two never disagree. Text from files stays text in both. */
#pragma once

#include "formats/json_document.h"
#include "graph/model.h"
#include "tune/tuner.h"

/* "algorithm" and "config". */
void cvd_put_candidate(cJSON *object, const cvd_candidate *candidate);
/* The job's name under `key`, then "device", "device_name" and "precision". */
void cvd_put_job(cJSON *object, const char *key, const cvd_tuning_job *job,
                 const cvd_device *device);

/* Prints it on one line, and frees it. */
cvd_status cvd_print_json(cJSON *result, cvd_error *err);

/* Prints text with its control characters escaped. */
void cvd_print_escaped(const char *text);

typedef enum { CVD_CELL_TEXT, CVD_CELL_FIXED, CVD_CELL_EXPONENT, CVD_CELL_BYTES } cvd_cell_style;

typedef struct {
    const char *key; /* NULL ends a list of columns */
    const char *title;
    cvd_cell_style style;
    int decimals;
} cvd_column;

enum { CVD_MAX_COLUMNS = 12 };

/* One line per row, in aligned columns, with "-" for what a row lacks. `after` is optional, and
 * may print more lines under each row. */
void cvd_print_table(const cJSON *rows, const cvd_column *columns, void (*after)(const cJSON *row));

/* Prints the rows as JSON or as a table, and frees them. */
cvd_status cvd_print_rows(cJSON *rows, bool as_json, const cvd_column *columns, cvd_error *err);

/* Adds `max_input_shape` if requests choose the model's sizes. */
void cvd_put_size_limit(cJSON *row, const cvd_model *model);
