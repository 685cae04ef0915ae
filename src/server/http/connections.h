/* connections.h: the open connections, each with a deadline for what it is doing. libmicrohttpd's
 * own timeout measures only silence, so it never ends a trickle. A client that has stalled keeps
 * its memory and its connection only until someone else needs them. Safe to use from any thread. */
#pragma once

#include "server/core/admission.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct cvd_connection cvd_connection;

typedef enum {
    CVD_CONNECTION_IDLE,
    CVD_CONNECTION_RECEIVING,
    CVD_CONNECTION_WAITING,
    CVD_CONNECTION_SENDING
} cvd_connection_phase;

typedef enum {
    CVD_CONNECTION_OPEN,
    CVD_CONNECTION_OVERDUE,
    CVD_CONNECTION_EVICTED,
    CVD_CONNECTION_STALLED
} cvd_connection_fate;

typedef struct {
    int64_t transfer_ns;  /* the time for a whole body or reply; 0 for no limit */
    pthread_mutex_t lock; /* guards the list, and keeps its sockets open during a sweep */
    LIST_HEAD(, cvd_connection) all;
    int64_t swept_ns; /* when the last sweep was */
    _Atomic int count;
} cvd_connections;

void cvd_connections_init(cvd_connections *links, int64_t transfer_ns);

/* NULL if memory ran out. A link is removed before its socket is closed. The port is only ever
 * compared. */
cvd_connection *cvd_connections_add(cvd_connections *links, const void *port, int socket,
                                    bool encrypted);
void cvd_connections_remove(cvd_connections *links, cvd_connection *link); /* accepts NULL */

/* Shuts down the sockets that are overdue. A plain one that is receiving is first sent a 408. It
 * also notes who has stalled. The time is that of cvd_awake_ns. */
void cvd_connections_sweep(cvd_connections *links, int64_t now_ns);
/* Likewise, with a 503, those that are receiving and hold this. */
void cvd_connections_evict(cvd_connections *links, const void *held);

/* These cut stalled links, those that stalled first before the others, until the links that are
 * cut and not yet closed hold enough: for the gate to grow by that much, or that many connections.
 * False if there are too few. */
bool cvd_connections_free_memory(cvd_connections *links, const cvd_connection *spared,
                                 const cvd_admission *admission, int64_t growth_bytes);
bool cvd_connections_free_connections(cvd_connections *links, const void *port, int count);

/* Says that a part of a request was read, so that the next sweep looks for a hang-up behind it. */
void cvd_connection_note_bytes(cvd_connection *link, size_t bytes);
/* Says how much memory cutting the link would free. */
void cvd_connection_note_memory(cvd_connection *link, int64_t bytes);
/* Names what the link's upload keeps alive, or with NULL nothing. It is only ever compared. */
void cvd_connection_hold(cvd_connection *link, const void *held);

/* Starts the phase's clock. False if the link has been cut, and then nothing may be sent. */
bool cvd_connection_enter(cvd_connection *link, cvd_connection_phase phase);
cvd_connection_fate cvd_connection_read_fate(const cvd_connection *link);
int cvd_connection_socket(const cvd_connection *link);
