/* rig.h: runs the tuner on the fake backend. Each test works in a new, empty folder, and the test
 * program is its own racing process. */
#pragma once

#include "fake.h"
#include "fast_forward.h"
#include "runner.h"
#include "tune/report.h"

#include <string.h>

/* Tables give a setup's first fields by position and leave the rest at their defaults. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define CACHE "tuning.db"
#define PLAIN                                                                                      \
    {                                                                                              \
        "plain", FAKE_ANY_LAYER, .us = 100                                                         \
    }
#define QUICK                                                                                      \
    {                                                                                              \
        "quick", FAKE_CONV, .us = 20                                                               \
    }

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "no \"%s\" in \"%s\"", part, text)

/* What is left at zero gets the default. */
typedef struct {
    fake_script script;
    /* A letter per layer, each reading the last: c and d are 3x3 and 1x1 convolutions that keep the
     * shape, p is a max pool. "c" by default. */
    const char *layers;
    const char *name;      /* of the model, and the start of its layers' names */
    const char *caches[3]; /* CACHE alone by default */
    cvd_tuning_mode mode;
    cvd_precision precision;
    size_t limit_bytes;
    int batches[3]; /* 1 alone by default */
    const char *const *racer_argv;
    const atomic_bool *cancel;
    fast_forward time;
    bool renews;
    bool recorded; /* the device is the one that the caches describe */
} setup;

enum { MAX_ENTRIES = 128 };

/* A start of convd, from opening the tuner to closing it. Plans and reports are the first bucket's.
 */
typedef struct {
    cvd_status status;
    cvd_error err;
    cvd_tuning_counts counts;
    char plan[128]; /* the algorithm of each step: "quick plain" */
    uint64_t hash;
    double seconds, first_seconds;
    bool provisional;
    const char *source;
    cvd_report report; /* on the first step; its arrays are copied to the two below */
    cvd_entry entries[MAX_ENTRIES];
    cvd_refusal refusals[FAKE_SLOTS];
    char log[8192]; /* what went to stderr */
    int warnings;
} outcome;

outcome tune(const setup *how);
/* The same, but fails the test unless it worked and chose this plan. */
outcome tune_to(const setup *how, const char *plan);

/* The algorithm's first entry in the report. */
const cvd_entry *entry_of(const outcome *run, const char *algorithm);

/* Pins or bans "ALGORITHM" or "ALGORITHM n=1" in the setup's last cache: for one layer of its
 * network, for all of them ("*"), or for every problem (NULL). "+" before it pins and "-" bans;
 * "!" before that undoes. */
cvd_status rule(const setup *how, const char *text, const char *layer);

cvd_graph *chain_graph(const char *layers, const char *name);

/* Runs SQL on the file and gives the first number that it returns, or 0. */
int64_t query(const char *path, const char *sql);

/* Of the file's bytes. */
uint64_t file_hash(const char *path);

int count_of(const char *text, const char *part);

/* The body of main: races if it was started for that, else runs the tests that `add` adds. */
int rig_main(int argc, char **argv, const char *name, void (*add)(TCase *));
