/* outcome.h: the ways in which a request ends, with the status code and metric label of each.
 * The codes are HTTP's on every transport, since they are labels too. */
#pragma once

#include <stddef.h>

/* Outcomes with one status are neighbours. */
typedef enum {
    CVD_ANSWERED,
    CVD_BAD_REQUEST,
    CVD_UNAUTHORIZED,
    CVD_FORBIDDEN,
    CVD_NOT_FOUND,
    CVD_WRONG_METHOD,
    CVD_SLOW_UPLOAD,
    CVD_TOO_LARGE,
    CVD_UNSUPPORTED_ENCODING,
    CVD_FAILED,
    CVD_NOT_READY,
    CVD_QUEUE_FULL,
    CVD_TIMED_OUT,
    CVD_NO_MEMORY,
    CVD_NO_CONNECTION,
    CVD_STOPPING,
    CVD_DEVICE_FAULT,
    CVD_ABANDONED,
    CVD_DROPPED,
    CVD_SLOW_READER,
    CVD_OUTCOME_COUNT
} cvd_outcome;

typedef struct {
    unsigned code;      /* 0 if there is no reply */
    const char *reason; /* NULL unless it is a refusal */
} cvd_outcome_info;

static inline cvd_outcome_info cvd_outcome_describe(cvd_outcome outcome)
{
    static const cvd_outcome_info table[CVD_OUTCOME_COUNT] = {
        [CVD_ANSWERED] = {200, NULL},
        [CVD_BAD_REQUEST] = {400, "bad_request"},
        [CVD_UNAUTHORIZED] = {401, "unauthorized"},
        [CVD_FORBIDDEN] = {403, "forbidden"},
        [CVD_NOT_FOUND] = {404, "not_found"},
        [CVD_WRONG_METHOD] = {405, "wrong_method"},
        [CVD_SLOW_UPLOAD] = {408, "slow_upload"},
        [CVD_TOO_LARGE] = {413, "too_large"},
        [CVD_UNSUPPORTED_ENCODING] = {415, "unsupported_encoding"},
        [CVD_FAILED] = {500, NULL},
        [CVD_NOT_READY] = {503, "not_ready"},
        [CVD_QUEUE_FULL] = {503, "queue_full"},
        [CVD_TIMED_OUT] = {503, "timeout"},
        [CVD_NO_MEMORY] = {503, "memory"},
        [CVD_NO_CONNECTION] = {503, "connections"},
        [CVD_STOPPING] = {503, "stopping"},
        [CVD_DEVICE_FAULT] = {503, "device_fault"},
        [CVD_ABANDONED] = {0, "incomplete"},
        [CVD_DROPPED] = {0, "caller_left"},
        [CVD_SLOW_READER] = {0, "slow_reader"},
    };
    return table[outcome];
}
