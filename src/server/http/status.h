/* status.h: the status page's files, and the two JSON documents that it draws. */
#pragma once

#include "formats/json_document.h"
#include "server/core/service.h"
#include "server/http/route.h"

/* The page loads nothing from elsewhere, runs no inline code, and cannot be framed. */
#define CVD_PAGE_POLICY                                                                            \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "                \
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

typedef struct {
    const char *content_type;
    const unsigned char *bytes;
    size_t length;
} cvd_page_file;

/* NULL unless the route is one of the page's files. They hold no data, so they need no token. */
const cvd_page_file *cvd_page_file_of(cvd_route_kind kind);

cJSON *cvd_status_document(cvd_service *service); /* the caller owns it */

/* Each layer's winner and the best of every algorithm that raced, for the input shape and batch
 * size that the texts name; NULL is the first. It may wait for the tuning cache, so it is no work
 * for a thread that inferences need. */
cvd_status cvd_races_write(cvd_text *out, cvd_tuner *tuner, const cvd_instance *instance,
                           const char *shape_text, const char *batch_text, cvd_error *err);
