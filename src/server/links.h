/* links.h: the open connections, each with a deadline for what it is doing. libmicrohttpd's own
 * timeout measures only silence, so it never ends a trickle. A client that has stalled keeps its
 * memory and its connection only until someone else needs them. Safe to use from any thread. */
#pragma once

#include "server/gate.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct cvd_link cvd_link;

typedef enum {
    CVD_LINK_IDLE,
    CVD_LINK_RECEIVING,
    CVD_LINK_WAITING,
    CVD_LINK_SENDING
} cvd_link_phase;

typedef enum { CVD_LINK_OPEN, CVD_LINK_OVERDUE, CVD_LINK_EVICTED, CVD_LINK_STALLED } cvd_link_fate;

typedef struct {
    int64_t transfer_ns;  /* the time for a whole body or reply; 0 for no limit */
    pthread_mutex_t lock; /* guards the list, and keeps its sockets open during a sweep */
    LIST_HEAD(, cvd_link) all;
    int64_t swept_ns; /* when the last sweep was */
    _Atomic int count;
} cvd_links;

void cvd_links_init(cvd_links *links, int64_t transfer_ns);

/* NULL if memory ran out. A link is removed before its socket is closed. The port is only ever
 * compared. */
cvd_link *cvd_links_add(cvd_links *links, const void *port, int socket, bool encrypted);
void cvd_links_remove(cvd_links *links, cvd_link *link); /* accepts NULL */

/* Shuts down the sockets that are overdue. A plain one that is receiving is first sent a 408. It
 * also notes who has stalled. The time is that of cvd_awake_ns. */
void cvd_links_sweep(cvd_links *links, int64_t now_ns);
/* Likewise, with a 503, those that are receiving and hold this. */
void cvd_links_evict(cvd_links *links, const void *held);

/* These cut stalled links, those that stalled first before the others, until the links that are
 * cut and not yet closed hold enough: for the gate to grow by that much, or that many connections.
 * False if there are too few. */
bool cvd_links_free_memory(cvd_links *links, const cvd_link *spared, const cvd_gate *gate,
                           int64_t growth_bytes);
bool cvd_links_free_connections(cvd_links *links, const void *port, int count);

/* Says that a part of a request was read, so that the next sweep looks for a hang-up behind it. */
void cvd_link_note_bytes(cvd_link *link, size_t bytes);
/* Says how much memory cutting the link would free. */
void cvd_link_note_memory(cvd_link *link, int64_t bytes);
/* Names what the link's upload keeps alive, or with NULL nothing. It is only ever compared. */
void cvd_link_hold(cvd_link *link, const void *held);

/* Starts the phase's clock. False if the link has been cut, and then nothing may be sent. */
bool cvd_link_enter(cvd_link *link, cvd_link_phase phase);
cvd_link_fate cvd_link_read_fate(const cvd_link *link);
int cvd_link_socket(const cvd_link *link);
