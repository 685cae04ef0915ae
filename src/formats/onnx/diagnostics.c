#include "formats/onnx/diagnostics.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONTEXT_BYTES = 260, /* left for the path that callers put first */
    MESSAGE_BYTES = sizeof((cvd_error){0}).text - CONTEXT_BYTES
};

/* The texts lie in one buffer, so their addresses give the order in which they were added. */
typedef struct {
    const char *cause, *node;
    const char *first; /* the earliest cause that reads the same */
} diagnostic;

void cvd_diagnose(cvd_diagnostics *diagnostics, const char *node, const char *format, ...)
{
    char cause[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cvd_text_append(&diagnostics->texts, cause, strlen(cause) + 1);
    cvd_text_append(&diagnostics->texts, node, strlen(node) + 1);
    diagnostics->count++;
}

static int by_address(const char *a, const char *b)
{
    return (a > b) - (a < b);
}

static int by_cause(const void *left, const void *right)
{
    const diagnostic *a = left, *b = right;
    const int order = strcmp(a->cause, b->cause);
    return order ? order : by_address(a->cause, b->cause);
}

static int by_first(const void *left, const void *right)
{
    const diagnostic *a = left, *b = right;
    return a->first != b->first ? by_address(a->first, b->first) : by_address(a->cause, b->cause);
}

static void group(diagnostic *items, size_t count, const char *texts)
{
    for (size_t i = 0; i < count; i++) {
        items[i].cause = texts;
        items[i].node = texts + strlen(texts) + 1;
        texts = items[i].node + strlen(items[i].node) + 1;
    }
    qsort(items, count, sizeof *items, by_cause);
    for (size_t i = 0; i < count; i++) {
        const bool repeats = i > 0 && strcmp(items[i - 1].cause, items[i].cause) == 0;
        items[i].first = repeats ? items[i - 1].first : items[i].cause;
    }
    qsort(items, count, sizeof *items, by_first);
}

/* Appends a cause with up to most_named of its nodes, and gives the next cause. */
static const diagnostic *put_group(cvd_text *out, const diagnostic *at, const diagnostic *end,
                                   size_t most_named)
{
    const diagnostic *start = at;
    cvd_text_printf(out, "%s%s", out->length ? "; " : "", at->cause);
    size_t nodes = 0;
    for (; at < end && at->first == start->first; at++)
        if (*at->node && nodes++ < most_named)
            cvd_text_printf(out, "%s%s", nodes > 1 ? ", " : " (at ", at->node);
    if (most_named > 0 && nodes > most_named)
        cvd_text_printf(out, " and %zu more", nodes - most_named);
    cvd_text_printf(out, "%s", most_named > 0 && nodes > 0 ? ")" : "");
    return at;
}

/* Whether the list fits in an error. */
static bool put_all(cvd_text *out, const diagnostic *at, const diagnostic *end, size_t most_named)
{
    cvd_text_free(out);
    while (at < end && out->length < MESSAGE_BYTES)
        at = put_group(out, at, end, most_named);
    return out->length < MESSAGE_BYTES;
}

/* A line for each cause, or several where its nodes are many. */
static void log_all(const diagnostic *at, const diagnostic *end)
{
    while (at < end) {
        const diagnostic *stop = at;
        for (size_t bytes = 0; stop < end && stop->first == at->first && bytes < MESSAGE_BYTES;)
            bytes += strlen(stop++->node) + strlen(", ");
        cvd_text line = {0};
        at = put_group(&line, at, stop, SIZE_MAX);
        cvd_log_error("%s", line.data ? line.data : "out of memory");
        cvd_text_free(&line);
    }
}

cvd_status cvd_diagnostics_report(const cvd_diagnostics *diagnostics, cvd_error *err)
{
    const size_t count = diagnostics->count;
    if (count == 0)
        return CVD_OK;
    diagnostic *items = diagnostics->texts.failed ? NULL : calloc(count, sizeof *items);
    if (!items)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the list of what is not supported");
    group(items, count, diagnostics->texts.data);
    cvd_text text = {0};
    const bool whole = put_all(&text, items, items + count, SIZE_MAX);
    if (!whole) {
        log_all(items, items + count);
        for (size_t named = 3; !put_all(&text, items, items + count, named) && named > 0;)
            named--;
    }
    cvd_error_set(err, CVD_EINVAL, "%s%s", whole ? "" : "in short (the log above has every node): ",
                  text.data ? text.data : "out of memory");
    cvd_text_free(&text);
    free(items);
    return CVD_EINVAL;
}

void cvd_diagnostics_free(cvd_diagnostics *diagnostics)
{
    cvd_text_free(&diagnostics->texts);
    diagnostics->count = 0;
}
