/* libmicrohttpd's own reader is not used: it needs the boundary last in Content-Type, and quotes
 * around names, which .NET's client leaves out. */
#include "server/http/multipart.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MOST_HEADER_BYTES = 8192 };

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    return (size_t)(end - at) >= strlen(prefix) && strncasecmp(at, prefix, strlen(prefix)) == 0;
}

static const char *find(const char *at, const char *end, const char *text)
{
    return memmem(at, (size_t)(end - at), text, strlen(text));
}

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && *at == ' ')
        at++;
    return at;
}

/* Some clients start with an empty line. */
static const char *first_line(const char *body, size_t length)
{
    return starts_with(body, body + length, "\r\n") ? body + 2 : body;
}

bool cvd_is_form(const char *body, size_t length)
{
    return length > 0 && starts_with(first_line(body, length), body + length, "--");
}

cvd_status cvd_form_open(cvd_form *out, const char *body, size_t length, cvd_error *err)
{
    const char *boundary = first_line(body, length) + 2;
    out->end = body + length;
    out->at = find(boundary, out->end, "\r\n");
    if (!out->at || out->at - boundary > CVD_MAX_BOUNDARY_BYTES)
        return cvd_fail(err, CVD_EINVAL,
                        "the form does not start with a boundary of at most %d bytes and CR LF",
                        CVD_MAX_BOUNDARY_BYTES);
    snprintf(out->delimiter, sizeof out->delimiter, "\r\n--%.*s", (int)(out->at - boundary),
             boundary);
    return CVD_OK;
}

/* Reads a value, bare or in quotes, and gives what follows it. out may be NULL. */
static const char *read_value(const char *at, const char *end, char *out)
{
    const bool quoted = at < end && *at == '"';
    size_t length = 0;
    for (at += quoted; at < end && *at != (quoted ? '"' : ';'); at++) {
        at += quoted && starts_with(at, end, "\\\"");
        if (out && length < CVD_MAX_PART_NAME_BYTES)
            out[length++] = *at;
    }
    if (out)
        out[length] = '\0';
    return at;
}

static void read_disposition(cvd_form_part *out, const char *at, const char *end)
{
    while ((at = find(at, end, ";"))) {
        at = skip_spaces(at + 1, end);
        char *field = starts_with(at, end, "name=")       ? out->name
                      : starts_with(at, end, "filename=") ? out->filename
                                                          : NULL;
        const char *equals = find(at, end, "=");
        if (!equals)
            return;
        at = read_value(equals + 1, end, field);
    }
}

cvd_status cvd_form_next(cvd_form *form, cvd_form_part *out, cvd_error *err)
{
    *out = (cvd_form_part){0};
    if (starts_with(form->at, form->end, "--"))
        return CVD_OK;
    const char *blank = find(form->at, form->end, "\r\n\r\n");
    const char *next = blank ? find(blank + 4, form->end, form->delimiter) : NULL;
    if (!next)
        return cvd_fail(err, CVD_EINVAL, "the form is cut off before its closing boundary");
    if (blank - form->at > MOST_HEADER_BYTES)
        return cvd_fail(err, CVD_EINVAL, "a part of the form has over %d bytes of headers",
                        MOST_HEADER_BYTES);
    for (const char *line = form->at; line < blank;) {
        const char *line_end = find(line, blank + 2, "\r\n");
        if (starts_with(line, line_end, "Content-Disposition:"))
            read_disposition(out, line, line_end);
        else if (starts_with(line, line_end, "Content-Type:"))
            out->is_form = starts_with(skip_spaces(line + strlen("Content-Type:"), line_end),
                                       line_end, "multipart/");
        line = line_end + 2;
    }
    out->bytes = blank + 4;
    out->length = (size_t)(next - out->bytes);
    out->is_form = out->is_form && cvd_is_form(out->bytes, out->length);
    form->at = next + strlen(form->delimiter);
    return CVD_OK;
}
