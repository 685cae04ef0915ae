/* compression.h: gzip and deflate bodies. One thread at a time uses an inflater. */
#pragma once

#include "base/text.h"
#include "server/core/checkpoint.h"

typedef enum { CVD_IDENTITY, CVD_GZIP, CVD_DEFLATE, CVD_UNKNOWN_CODING } cvd_content_coding;

#define CVD_CODINGS_TAKEN "gzip, deflate, identity"

const char *cvd_coding_name(cvd_content_coding coding);
/* Of a Content-Encoding header, which may be NULL. */
cvd_content_coding cvd_coding_parse(const char *content_encoding);
/* The one that an Accept-Encoding header, which may be NULL, weighs highest. */
cvd_content_coding cvd_coding_choose(const char *accept_encoding);

/* Compresses the text in place, and passes the checkpoint after each MiB. A failure empties it. */
cvd_status cvd_text_compress(cvd_text *text, cvd_content_coding coding, cvd_checkpoint checkpoint,
                             cvd_error *err);

typedef struct cvd_inflater cvd_inflater;

/* It reads either coding. The bytes, fewer than 4 GiB, must outlive it. */
cvd_status cvd_inflater_create(cvd_inflater **out, const char *bytes, size_t count, cvd_error *err);
void cvd_inflater_destroy(cvd_inflater *inflater); /* accepts NULL */

/* Gives a count of 0 at the end, and fails there if the stream was cut short. */
cvd_status cvd_inflater_read(cvd_inflater *inflater, char *out, size_t capacity, size_t *count,
                             cvd_error *err);
