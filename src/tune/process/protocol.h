/* protocol.h: what the tuner and the racing process say to each other. Both are the same build on
 * the same machine, which the greeting confirms, so messages are plain structs. */
#pragma once

#include "backend/trial.h"
#include "tune/search/problem_table.h"

typedef struct {
    char build[64];
    char device_key[sizeof((cvd_device){0}).key];
} cvd_greeting;

cvd_greeting cvd_greeting_make(const cvd_device *device);

typedef struct {
    cvd_step step;
    int first_layer, depth;
    size_t offsets[CVD_MAX_VALUES]; /* in the arena */
    cvd_candidate_name name;
    cvd_config config;
} cvd_placed_step;

typedef struct {
    int step_count, layer_count;
    size_t arena_bytes, workspace_bytes;
    size_t input_bytes; /* the network's inputs lie within this many at the arena's start */
} cvd_network_layout;

typedef enum {
    CVD_RACER_PREPARE,
    CVD_RACER_CHECK,
    CVD_RACER_TIME,
    CVD_RACER_TIME_NETWORK
} cvd_racer_request_kind;

typedef struct {
    cvd_racer_request_kind kind;
    cvd_step step; /* to prepare; checking and timing refer to the last one prepared */
    cvd_candidate_name name;
    cvd_config config;
    double budget_s, give_up_s;   /* as cvd_trial_time takes them */
    cvd_network_layout network;   /* for CVD_RACER_TIME_NETWORK */
    const cvd_placed_step *steps; /* the network's; on the wire they follow the request */
} cvd_racer_request;

typedef struct {
    cvd_error error; /* its status is CVD_OK if the request was carried out */
    cvd_verdict verdict;
    cvd_timing timing;
} cvd_racer_reply;

/* The candidate that a message names. */
cvd_status cvd_racer_candidate(const cvd_device *device, const cvd_candidate_name *name,
                               const cvd_config *config, cvd_candidate *out, cvd_error *err);

/* False if the other side is gone; never raises SIGPIPE. */
bool cvd_racer_send(int socket, const void *message, size_t bytes);
