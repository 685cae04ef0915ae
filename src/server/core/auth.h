/* auth.h: bearer tokens. No error and no log line quotes one. */
#pragma once

#include "base/text.h"

#include <pthread.h>

enum { CVD_MAX_TOKEN_BYTES = 2048 };

/* Reads one token a line, passing over blank lines, comments (#) and the spaces around a token.
 * Each is appended to *out with a NUL after it. At least one is needed. */
cvd_status cvd_tokens_parse(cvd_text *out, const char *file_text, cvd_error *err);

/* The tokens in force; with none, everyone is let in. Safe to use from any thread. */
typedef struct {
    pthread_mutex_t lock;
    cvd_text tokens;
} cvd_keyring;

/* Takes what cvd_tokens_parse gave, and zeroes it. */
void cvd_keyring_replace(cvd_keyring *keyring, cvd_text *tokens);

/* authorization is the header's value, or NULL. The time taken depends on the lengths alone. */
bool cvd_keyring_admits(cvd_keyring *keyring, const char *authorization);
