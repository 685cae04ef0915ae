/* base64.h: the BYTES elements of a JSON request, decoded as their characters arrive. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* Starts zeroed, and its owner frees `elements`. */
typedef struct {
    cvd_text elements; /* as in a binary tensor: each follows its length in four bytes */
    size_t start;      /* of the open element's bytes */
    uint32_t bits;
    int bit_count;
    char escape[sizeof "\\u0041"]; /* a JSON escape that has not ended yet */
    size_t escape_length;
    bool padded;
} cvd_base64_reader;

/* Call it after a string's opening quote. */
void cvd_base64_open(cvd_base64_reader *reader);

/* Takes characters up to and with the closing quote, if that is among them. JSON's escapes are
 * undone first. Both alphabets are read, and line breaks are skipped. *taken is set after a failure
 * too. */
cvd_status cvd_base64_read(cvd_base64_reader *reader, const char *text, size_t count, size_t *taken,
                           bool *closed, cvd_error *err);
