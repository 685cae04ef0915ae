/* load_generator.h: sends one request to a server again and again, and times the replies. */
#pragma once

#include "cli/loadgen/http_client.h"

#include <stdint.h>

typedef struct {
    const cvd_http_peer *peer;
    const cvd_text *request;
    int connections, threads; /* no more threads than connections */
    /* Requests a second, evenly spaced. Each is timed from when it was due, even if it then had to
     * wait for a connection, so that a stall shows in every request that it delayed. With 0, each
     * connection sends as soon as it has its last reply. */
    int rate;
    bool polls; /* briefly before sleeping, so that its own wake-up is not timed */
    int64_t warm_up_ns, duration_ns;
} cvd_load_test;

/* Counts the requests that were due after the warm-up. */
typedef struct {
    uint64_t answered, refused, failed; /* 200; 503; any other status, or a lost connection */
    uint64_t unanswered;                /* given up on; their latency is the time until then */
    uint64_t answered_in_time;          /* 200s that came during the measurement, whenever due */
    float *latencies_ms;                /* of the answered and the unanswered, in ascending order */
    size_t latency_count;
} cvd_load_tally;

/* The caller frees out->latencies_ms, after a failure too. */
cvd_status cvd_load_test_run(const cvd_load_test *test, cvd_load_tally *out, cvd_error *err);
