/* utf8.h: what is well-formed UTF-8: no overlong form, no surrogate, nothing past U+10FFFF. */
#pragma once

#include "base/text.h"

/* The length of the character that starts this NUL-terminated text; 0 if it is malformed. */
size_t cvd_character_bytes(const char *text);

/* How many of the first `length` bytes are well-formed. They need no NUL after them. */
size_t cvd_utf8_prefix(const char *text, size_t length);

/* Appends the text, with U+FFFD in place of each malformed byte. */
void cvd_utf8_append(cvd_text *out, const char *text);
