/* text_file.h: a UTF-8 text file, with or without a byte-order mark and with any line ends. */
#pragma once

#include "base/text.h"

enum { CVD_MAX_TEXT_BYTES = 16 << 20 };

/* Fills a zeroed *out with valid UTF-8 that has no byte-order mark, no NUL, and "\n" for every line
 * end. `expected` words the error for some other kind of file: "a layer list".
 * The caller frees *out, also after a failure. */
cvd_status cvd_text_file_read(cvd_text *out, const char *path, const char *expected,
                              cvd_error *err);

typedef struct {
    int line, column; /* from 1; columns count characters */
} cvd_position;

cvd_position cvd_text_position(const char *text, size_t offset);
