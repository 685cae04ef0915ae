/* libmicrohttpd's own reader is not used: it needs the boundary last in Content-Type, and quotes
 * around names, which .NET's client leaves out. */
#include "server/http/multipart.h"

#include "formats/samples/sample.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_BOUNDARY_BYTES = 200, MAX_PART_NAME_BYTES = 255, MOST_HEADER_BYTES = 8192 };

typedef struct {
    char delimiter[sizeof "\r\n--" + MAX_BOUNDARY_BYTES];
    const char *at, *end; /* at is just after a delimiter */
} form_reader;

typedef struct {
    /* Cut to fit, and empty if absent. */
    char name[MAX_PART_NAME_BYTES + 1], filename[MAX_PART_NAME_BYTES + 1];
    const char *bytes; /* in the body; NULL after the last part */
    size_t length;
    bool is_form; /* of several files for this field, as from `curl -F name=@a,b` */
} form_part;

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

/* Judged by the body, as clients often send the wrong Content-Type or lose its boundary. */
static bool is_form(const char *body, size_t length)
{
    return length > 0 && starts_with(first_line(body, length), body + length, "--");
}

static cvd_status open_form(form_reader *out, const char *body, size_t length, cvd_error *err)
{
    const char *boundary = first_line(body, length) + 2;
    out->end = body + length;
    out->at = find(boundary, out->end, "\r\n");
    if (!out->at || out->at - boundary > MAX_BOUNDARY_BYTES)
        return cvd_fail(err, CVD_EINVAL,
                        "the form does not start with a boundary of at most %d bytes and CR LF",
                        MAX_BOUNDARY_BYTES);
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
        if (out && length < MAX_PART_NAME_BYTES)
            out[length++] = *at;
    }
    if (out)
        out[length] = '\0';
    return at;
}

static void read_disposition(form_part *out, const char *at, const char *end)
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

static cvd_status next_part(form_reader *form, form_part *out, cvd_error *err)
{
    *out = (form_part){0};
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
    out->is_form = out->is_form && is_form(out->bytes, out->length);
    form->at = next + strlen(form->delimiter);
    return CVD_OK;
}

/* Text fields, buttons and empty file pickers are no files. Binary data that convd cannot read
 * counts, since passing over it would give its row to the next file. */
static bool is_file(const form_part *part)
{
    return part->filename[0] || cvd_sample_format(part->bytes, part->length) ||
           memchr(part->bytes, '\0', part->length);
}

static cvd_status find_input(const cvd_graph *graph, const char *field, int *input, cvd_error *err)
{
    for (*input = 0; *input < graph->input_count; ++*input)
        if (graph->input_count == 1 || strcmp(field, graph->inputs[*input].name) == 0)
            return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "the form has a field \"%s\", expected an input's name such as \"%s\"", field,
                    graph->inputs[0].name);
}

typedef struct {
    cvd_prediction *prediction;
    const cvd_graph *graph;
    int files;
} upload;

static cvd_status add_part(upload *u, const char *field, const form_part *part, cvd_error *err)
{
    if (!is_file(part))
        return CVD_OK;
    int input;
    CVD_TRY(find_input(u->graph, field, &input, err));
    u->files++;
    const cvd_status status = cvd_prediction_add_file(u->prediction, input, part->filename,
                                                      part->bytes, part->length, err);
    return status && !part->filename[0] ? cvd_wrap(err, "field \"%s\"", field) : status;
}

/* `field` is NULL for the body itself. A field of the body may hold a form of several files. */
static cvd_status add_form(upload *u, const char *field, const char *bytes, size_t length,
                           cvd_error *err)
{
    form_reader form;
    CVD_TRY(open_form(&form, bytes, length, err));
    for (;;) {
        form_part part;
        CVD_TRY(next_part(&form, &part, err));
        if (!part.bytes)
            return CVD_OK;
        if (part.is_form && !field)
            CVD_TRY(add_form(u, part.name, part.bytes, part.length, err));
        else
            CVD_TRY(add_part(u, field ? field : part.name, &part, err));
    }
}

/* `curl -d` drops line ends, and without an @ curl sends the file's name. */
static cvd_status hint_at_curl(const char *body, size_t length, cvd_error *err)
{
    const cvd_error cause = *err;
    if (cause.status == CVD_EINVAL && length > 0 && !memchr(body, '\n', length))
        cvd_error_set(err, cause.status, "%s (curl needs --data-binary @FILE)", cause.text);
    return cause.status;
}

cvd_status cvd_read_uploaded_files(cvd_prediction *prediction, const cvd_graph *graph,
                                   const char *body, size_t length, cvd_error *err)
{
    if (!is_form(body, length) && graph->input_count > 1)
        return cvd_fail(err, CVD_EINVAL,
                        "the model has %d inputs, so send a multipart form with a field for each",
                        graph->input_count);
    if (!is_form(body, length))
        return cvd_prediction_add_file(prediction, 0, "", body, length, err)
                   ? hint_at_curl(body, length, err)
                   : CVD_OK;
    upload u = {prediction, graph, 0};
    CVD_TRY(add_form(&u, NULL, body, length, err));
    if (u.files == 0)
        return cvd_fail(err, CVD_EINVAL,
                        "the form has no file for input \"%s\" (curl needs -F NAME=@FILE)",
                        graph->inputs[0].name);
    return CVD_OK;
}
