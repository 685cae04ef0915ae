/* connections.h: the open connections, each with a deadline for what it is doing. An idle
 * timeout measures only silence, so it would never end a trickle. A client that has stalled keeps
 * its memory and its connection only until someone else needs them. Safe to use from any thread. */
#pragma once

#include "server/core/admission.h"
#include "server/core/outcome.h"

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

void cvd_connections_init(cvd_connections *connections, int64_t transfer_ns);

/* Writes a last refusal in the transport's own format, without waiting. */
typedef void cvd_socket_refuser(int socket, cvd_outcome outcome, const char *message);

/* NULL if memory ran out. A connection is removed before its socket is closed. The port is only
 * compared. `refuse` tells an upload why it is cut, and is NULL where that cannot be done. */
cvd_connection *cvd_connections_add(cvd_connections *connections, const void *port, int socket,
                                    cvd_socket_refuser *refuse);
/* A transport that multiplexes calls has a record for each, and one for their connection. Cutting
 * such a record leaves the socket alone, and the transport ends what has been cut. */
typedef struct {
    const void *port; /* calls have another than connections, since each has its own limit */
    int socket;
    bool is_call;
    void (*notify)(void *context); /* after a cut, on any thread and under the lock */
    void *context;
} cvd_multiplexed;
cvd_connection *cvd_connections_add_multiplexed(cvd_connections *connections,
                                                const cvd_multiplexed *what);
void cvd_connections_remove(cvd_connections *connections,
                            cvd_connection *connection); /* accepts NULL */

/* Shuts down the sockets that are overdue. An upload is first told why. It also notes which
 * clients have stalled. The time is that of cvd_awake_ns. */
void cvd_connections_sweep(cvd_connections *connections, int64_t now_ns);
/* Likewise cuts the uploads that hold this. */
void cvd_connections_evict(cvd_connections *connections, const void *held);

/* These cut stalled connections, the longest stalled first, until there will be room for that much
 * more memory or that many more connections. False if too few have stalled. */
bool cvd_connections_free_memory(cvd_connections *connections, const cvd_connection *spared,
                                 const cvd_admission *admission, int64_t growth_bytes);
bool cvd_connections_free_connections(cvd_connections *connections, const void *port, int count);

/* Says that a part of a request was read, so that the next sweep looks for a hang-up behind it. */
void cvd_connection_note_bytes(cvd_connection *connection, size_t bytes);
/* Says how much memory cutting the connection would free. */
void cvd_connection_note_memory(cvd_connection *connection, int64_t bytes);
/* Names what the upload keeps alive, for cvd_connections_evict; NULL for nothing. */
void cvd_connection_hold(cvd_connection *connection, const void *held);

/* Starts the phase's clock. False if the connection has been cut, and then nothing may be sent. */
bool cvd_connection_enter(cvd_connection *connection, cvd_connection_phase phase);
/* Enters the idle phase without a deadline, so that only a shortage ends it. */
bool cvd_connection_rest(cvd_connection *connection);
cvd_connection_fate cvd_connection_read_fate(const cvd_connection *connection);
/* What to tell an upload that has been cut. */
cvd_outcome cvd_connection_explain(const cvd_connection *connection, cvd_error *out);
bool cvd_connection_has_hung_up(const cvd_connection *connection); /* takes a system call */
