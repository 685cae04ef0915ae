/* compression.h: gzip and deflate bodies. Safe to call from any thread. */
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

typedef cvd_status cvd_inflated_reader(void *context, const char *bytes, size_t count);

/* Inflates under 4 GiB of either coding, block by block, until `take` or the checkpoint fails. */
cvd_status cvd_text_inflate(const cvd_text *packed, cvd_checkpoint checkpoint,
                            cvd_inflated_reader *take, void *context, cvd_error *err);
