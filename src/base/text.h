/* text.h: a growing byte string. It starts zeroed and its owner ends it with cvd_text_free.
 * Appending returns no error: check `failed` once, at the end. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *data; /* NUL-terminated; NULL until something is appended */
    size_t length, capacity;
    bool failed; /* memory ran out, and later appends were dropped */
} cvd_text;

void cvd_text_append(cvd_text *text, const void *bytes, size_t count);
void cvd_text_printf(cvd_text *text, const char *format, ...) CVD_PRINTF(2);
void cvd_text_free(cvd_text *text);

/* The word that is the fewest edits away from typo, for "did you mean". count is at least 1. */
const char *cvd_nearest_word(const char *typo, const char *const *words, size_t count);
/* The same, but NULL unless it is close enough for a typing mistake: one edit, or one for every
 * four bytes. */
const char *cvd_near_word(const char *typo, const char *const *words, size_t count);
