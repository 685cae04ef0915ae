/* json_document.h: builds JSON documents with cJSON, and reads values out of trusted ones.
 * Like cJSON's own functions, all of these accept the NULL that a failed allocation leaves. */
#pragma once

#include "base/text.h"
#include "formats/json.h"

/* Appends an empty object to a list. */
cJSON *cvd_put_row(cJSON *list);

/* Each gives the new member, or NULL if memory ran out. */
cJSON *cvd_put_text(cJSON *object, const char *key, const char *text); /* repairs invalid UTF-8 */
cJSON *cvd_put_count(cJSON *object, const char *key, uint64_t count);
cJSON *cvd_put_hash(cJSON *object, const char *key, uint64_t hash); /* 16 hexadecimal digits */
/* Rounded to six digits; null if it is not finite. */
cJSON *cvd_put_measure(cJSON *object, const char *key, double value);

/* These add an item to an array if the key is NULL. The first takes the value, and returns it. */
cJSON *cvd_put_value(cJSON *parent, const char *key, cJSON *value);
void cvd_put_formatted(cJSON *parent, const char *key, const char *format, ...) CVD_PRINTF(3);
/* cJSON's numbers are doubles. These keep every digit, but can only be printed, not read back. */
void cvd_put_digits(cJSON *parent, const char *key, const char *format, ...) CVD_PRINTF(3);
void cvd_put_exact_count(cJSON *parent, const char *key, uint64_t count);
void cvd_put_integers(cJSON *parent, const char *key, const int64_t *values, int count);

/* Appends the document on one line, with invalid UTF-8 repaired, and frees it. */
void cvd_json_write(cvd_text *out, cJSON *document);

/* "", NaN and false where the key is absent or null. */
const char *cvd_get_text(const cJSON *object, const char *key);
double cvd_get_number(const cJSON *object, const char *key);
bool cvd_get_flag(const cJSON *object, const char *key);
