/* fake.h: a backend whose algorithms misbehave on demand and report scripted times, so that no test
 * of the tuner depends on a clock. */
#pragma once

#include "backend/device.h"

typedef enum {
    FAKE_RIGHT,
    FAKE_WRONG,
    FAKE_WRONG_AT_ODD_DEPTH,
    FAKE_POISONS, /* wrong, and the next algorithm to run in its process crashes */
    FAKE_CRASHES,
    FAKE_CRASHES_IN_FINAL,
    FAKE_EXITS,
    FAKE_HANGS, /* after making the folder "hanging" */
    FAKE_FAILS_DEVICE,
    FAKE_LACKS_MEMORY,
    FAKE_IS_KILLED,
    FAKE_IS_KILLED_ONCE,
    FAKE_PRINTS,
    FAKE_IS_STOPPED_ONCE, /* right, but its process is stopped during its first timing */
    FAKE_PRESSES_CTRL_C,  /* right, but first sends SIGINT to the tuner's process group */
    FAKE_REFUSES,
    FAKE_SPOILS_INPUT,
    FAKE_CRASHES_IN_NETWORK,
    FAKE_HANGS_IN_NETWORK
} fake_habit;

typedef enum { FAKE_ANY_LAYER, FAKE_CONV, FAKE_FUSED } fake_scope;

typedef struct {
    char name[16]; /* empty ends the list */
    fake_scope scope;
    fake_habit habit;
    int us;               /* configuration "n=i" takes us + i microseconds */
    int estimate_us;      /* likewise; 0 for the truth */
    int lucky_us;         /* if set, what its first timing in a process shows instead */
    int network_us;       /* if set, what it takes among other steps instead of us */
    int lucky_network_us; /* likewise, but in the first network that has it */
    int paused_replay;    /* if set, this one of its replays in a process takes 20 ms more */
    int library;          /* if set, a version that its configurations' text holds */
    int extra_configs, revision;
    size_t workspace_bytes;
} fake_algorithm;

enum { FAKE_SLOTS = 6 };

/* Plain data, so that it reaches the racing process as a file. The first is the baseline. */
typedef struct {
    fake_algorithm algorithms[FAKE_SLOTS];
    char device_key[16], driver[16], identity[32];
    int replay_us; /* what a replay costs beyond its launches */
    bool busy;     /* every other replay takes three times as long */
} fake_script;

/* The process's one fake device, which follows this script from now on. */
cvd_device *fake_device(const fake_script *script);
