/* admission.h: admits inferences, bounds the memory of their transfers, and lets a stop wait for
 * them. Safe to use from any thread. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct cvd_admission cvd_admission;

/* The phases nest: a request is accepted, then fully received, then running on other threads. */
typedef enum {
    CVD_PHASE_ACCEPTED, /* from its headers until its reply is sent or its connection is lost */
    CVD_PHASE_RECEIVED, /* from the end of its body until then */
    CVD_PHASE_RUNNING,  /* while the engine or a thread pool has it */
    CVD_PHASE_COUNT
} cvd_phase;

cvd_status cvd_admission_create(cvd_admission **out, int64_t memory_limit_bytes, cvd_error *err);
void cvd_admission_destroy(cvd_admission *admission); /* accepts NULL */

/* False once a drain has begun. */
bool cvd_admission_accept(cvd_admission *admission);
/* Enters the received and running phases. False once the time for uploads has run out. */
bool cvd_admission_run(cvd_admission *admission);
void cvd_admission_leave(cvd_admission *admission, cvd_phase phase);

/* One request's part of the memory. It starts zeroed, and one thread at a time uses it. */
typedef struct {
    int64_t bytes;
    bool exempt;
} cvd_holding;

typedef enum {
    CVD_WITHIN_LIMIT,
    CVD_PAST_LIMIT, /* always succeeds */
    /* One holding at a time may stand outside the limit, so that no request is too large, and a
     * large one keeps no other out. It stays there until it has shrunk to fit. */
    CVD_EXEMPT,
} cvd_hold_rule;

/* Changes the holding's size. False, and no change, if it may not grow under that rule. */
bool cvd_admission_hold(cvd_admission *admission, cvd_holding *holding, int64_t bytes,
                        cvd_hold_rule rule);

int64_t cvd_admission_held_bytes(const cvd_admission *admission); /* with the exempt holding */
int64_t cvd_admission_limit_bytes(const cvd_admission *admission);
/* By how much that growth would pass the limit. */
int64_t cvd_admission_shortage_bytes(const cvd_admission *admission, int64_t growth_bytes);

typedef struct {
    int accepted; /* all that are unfinished */
    int running;  /* those of them that are running */
} cvd_leftovers;

/* Stops admitting and waits: up to uploads_ns for bodies, and up to total_ns in all. Afterwards
 * nothing more will start to run. */
cvd_leftovers cvd_admission_drain(cvd_admission *admission, int64_t uploads_ns, int64_t total_ns);
