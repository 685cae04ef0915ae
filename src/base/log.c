#include "base/log.h"

#include "base/clock.h"
#include "base/escape.h"
#include "base/utf8.h"
#include "base/wait.h"

#include <cJSON.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, MOST_PENDING_BYTES = 1 << 20, FLUSH_NS = 1000000000 };

static atomic_bool as_json, detached;
static _Atomic uint64_t dropped_lines;

static struct {
    pthread_mutex_t lock; /* guards the rest; nothing else is locked under it */
    pthread_cond_t changed;
    cvd_text pending;
    bool writing;
} backlog = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* It avoids stdio, since exit would wait for the lock that a blocked writer holds. */
static void write_all(const char *bytes, size_t count)
{
    while (count > 0) {
        const ssize_t written = write(STDERR_FILENO, bytes, count);
        if (written > 0) {
            bytes += written;
            count -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

static void *write_backlog(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&backlog.lock);
        backlog.writing = false;
        pthread_cond_broadcast(&backlog.changed);
        while (backlog.pending.length == 0)
            pthread_cond_wait(&backlog.changed, &backlog.lock);
        cvd_text lines = backlog.pending;
        backlog.pending = (cvd_text){0};
        backlog.writing = true;
        pthread_mutex_unlock(&backlog.lock);
        write_all(lines.data, lines.length);
        cvd_text_free(&lines);
    }
    return unused;
}

static void emit(const char *line, size_t length)
{
    if (!detached) {
        write_all(line, length);
        return;
    }
    pthread_mutex_lock(&backlog.lock);
    const size_t before = backlog.pending.length;
    backlog.pending.failed = false;
    if (before + length <= MOST_PENDING_BYTES)
        cvd_text_append(&backlog.pending, line, length);
    dropped_lines += backlog.pending.length == before;
    pthread_cond_broadcast(&backlog.changed);
    pthread_mutex_unlock(&backlog.lock);
}

static void format_text(cvd_text *line, const char *level, const char *message,
                        const cvd_log_field *fields, size_t count)
{
    const bool plain = strcmp(level, "info") == 0;
    cvd_text_printf(line, "convd: %s%s", plain ? "" : level, plain ? "" : ": ");
    for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
        if (*at < 0x20 || *at == 0x7f)
            cvd_text_printf(line, "\\x%02x", *at);
        else
            cvd_text_append(line, at, 1);
    }
    for (size_t i = 0; i < count; i++) {
        cvd_text_printf(line, " %s=", fields[i].key);
        if (fields[i].text)
            cvd_json_append_string(line, fields[i].text);
        else
            cvd_text_printf(line, "%.7g", fields[i].number);
    }
}

static void format_json(cvd_text *line, const char *level, const char *message,
                        const cvd_log_field *fields, size_t count)
{
    struct timespec now;
    struct tm utc;
    char time[48];
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t length = strftime(time, sizeof time, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    snprintf(time + length, sizeof time - length, ".%06ldZ", now.tv_nsec / 1000);
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "time", time);
    cJSON_AddStringToObject(object, "level", level);
    cJSON_AddStringToObject(object, "message", message);
    for (size_t i = 0; i < count; i++) {
        char number[32];
        snprintf(number, sizeof number, "%.7g", fields[i].number);
        if (fields[i].text)
            cJSON_AddStringToObject(object, fields[i].key, fields[i].text);
        else
            cJSON_AddRawToObject(object, fields[i].key, number);
    }
    char *printed = cJSON_PrintUnformatted(object);
    line->failed = !printed;
    cvd_utf8_append(line, printed ? printed : "");
    cJSON_free(printed);
    cJSON_Delete(object);
}

static void write_line(const char *level, const char *message, const cvd_log_field *fields,
                       size_t count)
{
    static const char no_memory[] = "convd: error: out of host memory for a log line\n";
    cvd_text line = {0};
    (as_json ? format_json : format_text)(&line, level, message, fields, count);
    cvd_text_append(&line, "\n", 1);
    emit(line.failed ? no_memory : line.data, line.failed ? strlen(no_memory) : line.length);
    cvd_text_free(&line);
}

void cvd_log(const char *level, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    write_line(level, message, NULL, 0);
}

void cvd_log_long_error(const char *message)
{
    write_line("error", message, NULL, 0);
}

void cvd_log_fields(const char *message, const cvd_log_field *fields, size_t count)
{
    write_line("warning", message, fields, count);
}

void cvd_log_use_json(void)
{
    as_json = true;
}

void cvd_log_detach(void)
{
    pthread_t thread;
    cvd_cond_init(&backlog.changed);
    if (atexit(cvd_log_flush) == 0 && pthread_create(&thread, NULL, write_backlog, NULL) == 0) {
        pthread_detach(thread);
        detached = true;
    }
}

void cvd_log_flush(void)
{
    const int64_t deadline_ns = cvd_now_ns() + FLUSH_NS;
    pthread_mutex_lock(&backlog.lock);
    while (backlog.pending.length > 0 || backlog.writing)
        if (!cvd_cond_wait_until(&backlog.changed, &backlog.lock, deadline_ns))
            break;
    pthread_mutex_unlock(&backlog.lock);
}

uint64_t cvd_log_dropped_lines(void)
{
    return dropped_lines;
}
