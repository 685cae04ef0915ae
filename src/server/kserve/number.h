/* number.h: numbers as text. Floats follow JSON, with Python's NaN, Infinity and -Infinity. */
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef enum { CVD_NUMBER_OK, CVD_NUMBER_MALFORMED, CVD_NUMBER_TOO_LARGE } cvd_number_status;

/* Reads all of the word, rounding as strtof does. */
cvd_number_status cvd_number_parse(const char *word, float *out);

/* Reads all of the word exactly. False unless it is a whole number of 64 bits, as 3.0 and 1e3 are.
 */
bool cvd_integer_parse(const char *word, int64_t *out);

/* Appends enough digits to give the same bits back. */
void cvd_number_append(cvd_text *out, float value);

/* Reads all of a text of 1 to 18 decimal digits. */
bool cvd_count_parse(const char *text, int64_t *out);
