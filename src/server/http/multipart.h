/* multipart.h: the parts of a multipart/form-data body that is whole in memory. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

enum { CVD_MAX_BOUNDARY_BYTES = 200, CVD_MAX_PART_NAME_BYTES = 255 };

typedef struct {
    char delimiter[sizeof "\r\n--" + CVD_MAX_BOUNDARY_BYTES];
    const char *at, *end; /* at is just after a delimiter */
} cvd_form;

typedef struct {
    /* Cut to fit, and empty if absent. */
    char name[CVD_MAX_PART_NAME_BYTES + 1], filename[CVD_MAX_PART_NAME_BYTES + 1];
    const char *bytes; /* in the body; NULL after the last part */
    size_t length;
    bool is_form; /* of several files for this field, as from `curl -F name=@a,b` */
} cvd_form_part;

/* Judged by the body, as clients often send the wrong Content-Type or lose its boundary. */
bool cvd_is_form(const char *body, size_t length);

/* For a body that is a form, and outlives *out. */
cvd_status cvd_form_open(cvd_form *out, const char *body, size_t length, cvd_error *err);
cvd_status cvd_form_next(cvd_form *form, cvd_form_part *out, cvd_error *err);
