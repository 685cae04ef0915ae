#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cvd_error_set(cvd_error *err, cvd_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
    err->status = status;
    err->cause = CVD_CAUSE_OTHER;
    err->names_model = false;
}

cvd_status cvd_wrap(cvd_error *err, const char *format, ...)
{
    /* Context gets half the room at most, so that a long path cannot push out the cause. */
    char context[sizeof err->text / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);

    const cvd_error inner = *err;
    const int room = (int)(sizeof err->text - strlen(context) - sizeof ": ");
    snprintf(err->text, sizeof err->text, "%s: %.*s", context, room, inner.text);
    return err->status;
}
