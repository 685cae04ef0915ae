#include "server/http/connections.h"

#include "base/awake.h"
#include "base/wait.h"
#include "server/core/limits.h"
#include "server/http/listener.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { PHASE_MASK = 3 };

struct cvd_connection {
    LIST_ENTRY(cvd_connection) entry;
    const void *port;
    int socket;
    bool encrypted;
    int64_t transfer_ns;
    const void *_Atomic held;
    _Atomic int64_t memory_bytes;
    atomic_bool fed; /* since the last sweep */
    /* The bytes received, and a stride of CVD_STALL_BYTES for each new phase. */
    _Atomic int64_t progress;
    /* Under the lock: the progress and the bytes that the peer had acknowledged when it last made
     * such a stride, and when that was. */
    int64_t marked_progress, marked_acknowledged, marked_ns;
    /* A cvd_connection_fate negated, or the deadline with the phase in its last bits. One word, so
     * that the I/O thread and a sweep cannot both decide to write a reply. */
    _Atomic int64_t state;
};

void cvd_connections_init(cvd_connections *links, int64_t transfer_ns)
{
    *links = (cvd_connections){.transfer_ns = transfer_ns, .lock = PTHREAD_MUTEX_INITIALIZER};
}

cvd_connection *cvd_connections_add(cvd_connections *links, const void *port, int socket,
                                    bool encrypted)
{
    cvd_connection *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (cvd_connection){
        .port = port, .socket = socket, .encrypted = encrypted, .transfer_ns = links->transfer_ns};
    cvd_connection_enter(link, CVD_CONNECTION_IDLE);
    pthread_mutex_lock(&links->lock);
    LIST_INSERT_HEAD(&links->all, link, entry);
    links->count++;
    pthread_mutex_unlock(&links->lock);
    return link;
}

void cvd_connections_remove(cvd_connections *links, cvd_connection *link)
{
    if (!link)
        return;
    pthread_mutex_lock(&links->lock);
    LIST_REMOVE(link, entry);
    links->count--;
    pthread_mutex_unlock(&links->lock);
    free(link);
}

/* libmicrohttpd cannot reply in the middle of a body. */
static void send_refusal(const cvd_connection *link, cvd_connection_fate fate)
{
    if (fate == CVD_CONNECTION_EVICTED) {
        cvd_socket_refuse(link->socket, CVD_STATUS_UNAVAILABLE,
                          "the model was replaced or unloaded while the body was arriving");
        return;
    }
    if (fate == CVD_CONNECTION_STALLED) {
        cvd_socket_refuse(link->socket, "408 Request Timeout",
                          "the body had stalled, and its memory or its connection was needed");
        return;
    }
    char message[64];
    snprintf(message, sizeof message, "the body took over %g s (--transfer-timeout)",
             (double)link->transfer_ns * 1e-9);
    cvd_socket_refuse(link->socket, "408 Request Timeout", message);
}

/* Does nothing if the link has moved on from that state. */
static void cut(cvd_connection *link, int64_t state, cvd_connection_fate fate)
{
    if (state < 0 || !atomic_compare_exchange_strong(&link->state, &state, -(int64_t)fate))
        return;
    if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING && !link->encrypted)
        send_refusal(link, fate);
    shutdown(link->socket, SHUT_RDWR);
}

/* When a client's last bytes and its hang-up arrive together, libmicrohttpd's edge-triggered loop
 * reads the bytes and misses the hang-up. The upload would then hold its slots, and delay a stop,
 * until the idle timeout. Shutting the finished half of the socket raises a new event. */
static void notice_hang_up(cvd_connection *link)
{
    if (atomic_exchange(&link->fed, false) &&
        poll(&(struct pollfd){.fd = link->socket, .events = POLLRDHUP}, 1, 0) > 0)
        shutdown(link->socket, SHUT_RD);
}

static bool has_advanced(const cvd_connection *link)
{
    return link->progress - link->marked_progress >= CVD_STALL_BYTES;
}

/* libmicrohttpd does not tell how much of a reply it has sent, so the kernel is asked. */
static bool reader_has_advanced(cvd_connection *link)
{
    struct tcp_info info = {0};
    getsockopt(link->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    if ((int64_t)info.tcpi_bytes_acked - link->marked_acknowledged < CVD_STALL_BYTES)
        return false;
    link->marked_acknowledged = (int64_t)info.tcpi_bytes_acked;
    return true;
}

static void mark_progress(cvd_connection *link, int64_t state, int64_t now_ns)
{
    if (has_advanced(link) || (state >= 0 && (state & PHASE_MASK) == CVD_CONNECTION_SENDING &&
                               reader_has_advanced(link))) {
        link->marked_progress = link->progress;
        link->marked_ns = now_ns;
    }
}

void cvd_connections_sweep(cvd_connections *links, int64_t now_ns)
{
    pthread_mutex_lock(&links->lock);
    links->swept_ns = now_ns;
    for (cvd_connection *link = LIST_FIRST(&links->all); link; link = LIST_NEXT(link, entry)) {
        const int64_t state = link->state;
        mark_progress(link, state, now_ns);
        if (state <= now_ns)
            cut(link, state, CVD_CONNECTION_OVERDUE);
        else if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING)
            notice_hang_up(link);
    }
    pthread_mutex_unlock(&links->lock);
}

void cvd_connections_evict(cvd_connections *links, const void *held)
{
    pthread_mutex_lock(&links->lock);
    for (cvd_connection *link = LIST_FIRST(&links->all); link; link = LIST_NEXT(link, entry)) {
        const int64_t state = link->state;
        if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING && link->held == held)
            cut(link, state, CVD_CONNECTION_EVICTED);
    }
    pthread_mutex_unlock(&links->lock);
}

static bool has_stalled(const cvd_connections *links, const cvd_connection *link, int64_t state)
{
    return state >= 0 && (state & PHASE_MASK) != CVD_CONNECTION_WAITING && !has_advanced(link) &&
           links->swept_ns - link->marked_ns >= CVD_STALL_MS * INT64_C(1000000);
}

/* A client is not to blame while its bytes lie unread, or while it has been sent nothing more. */
static bool waits_for_server(const cvd_connection *link, int64_t state)
{
    const bool sending = (state & PHASE_MASK) == CVD_CONNECTION_SENDING;
    int queued_bytes = 0;
    ioctl(link->socket, sending ? SIOCOUTQ : SIOCINQ, &queued_bytes);
    return sending ? queued_bytes == 0 : queued_bytes > 0;
}

/* Connections of a port, or without one, memory. */
typedef struct {
    const void *port;
    const cvd_connection *spared;
    const cvd_admission *admission;
    int64_t amount; /* of connections, or by which the gate's memory is to grow */
} shortage;

static int64_t yield_of(const cvd_connection *link, const shortage *wanted)
{
    if (wanted->port)
        return link->port == wanted->port;
    return link == wanted->spared ? 0 : link->memory_bytes;
}

/* A link that is cut frees its memory at any moment, on its own thread. So each is counted once,
 * and the gate is read after them; otherwise what it freed meanwhile would be taken from another.
 */
static bool relieve(cvd_connections *links, const shortage *wanted)
{
    int64_t missing = 0;
    for (cvd_connection *link = LIST_FIRST(&links->all); link; link = LIST_NEXT(link, entry))
        if (link->state < 0)
            missing -= yield_of(link, wanted);
    missing += wanted->admission ? cvd_admission_shortage_bytes(wanted->admission, wanted->amount)
                                 : wanted->amount;
    while (missing > 0) {
        int64_t oldest_state = 0, oldest_yield = 0;
        cvd_connection *oldest = NULL;
        for (cvd_connection *link = LIST_FIRST(&links->all); link; link = LIST_NEXT(link, entry)) {
            const int64_t state = link->state, yield = yield_of(link, wanted);
            if (yield > 0 && has_stalled(links, link, state) &&
                (!oldest || link->marked_ns <= oldest->marked_ns)) {
                oldest = link;
                oldest_state = state;
                oldest_yield = yield;
            }
        }
        if (!oldest)
            return false;
        if (waits_for_server(oldest, oldest_state))
            oldest->marked_ns = links->swept_ns;
        else
            cut(oldest, oldest_state, CVD_CONNECTION_STALLED);
        if (oldest->state < 0)
            missing -= oldest_yield;
    }
    return true;
}

bool cvd_connections_free_memory(cvd_connections *links, const cvd_connection *spared,
                                 const cvd_admission *admission, int64_t growth_bytes)
{
    pthread_mutex_lock(&links->lock);
    const bool relieved = relieve(
        links, &(shortage){.spared = spared, .admission = admission, .amount = growth_bytes});
    pthread_mutex_unlock(&links->lock);
    return relieved;
}

bool cvd_connections_free_connections(cvd_connections *links, const void *port, int count)
{
    pthread_mutex_lock(&links->lock);
    const bool relieved = relieve(links, &(shortage){.port = port, .amount = count});
    pthread_mutex_unlock(&links->lock);
    return relieved;
}

/* Only the connection's own thread writes it. */
static void advance(cvd_connection *link, int64_t bytes)
{
    atomic_store_explicit(&link->progress, link->progress + bytes, memory_order_release);
}

void cvd_connection_note_bytes(cvd_connection *link, size_t bytes)
{
    advance(link, (int64_t)bytes);
    atomic_store_explicit(&link->fed, true, memory_order_release);
}

void cvd_connection_note_memory(cvd_connection *link, int64_t bytes)
{
    atomic_store_explicit(&link->memory_bytes, bytes, memory_order_release);
}

void cvd_connection_hold(cvd_connection *link, const void *held)
{
    link->held = held;
}

bool cvd_connection_enter(cvd_connection *link, cvd_connection_phase phase)
{
    const int64_t pause_ns =
        phase == CVD_CONNECTION_IDLE ? CVD_IDLE_TIMEOUT_S * INT64_C(1000000000) : 0;
    const int64_t deadline_ns = phase == CVD_CONNECTION_WAITING || link->transfer_ns == 0
                                    ? CVD_NEVER
                                    : cvd_awake_ns() + pause_ns + link->transfer_ns;
    advance(link, CVD_STALL_BYTES);
    int64_t state = link->state;
    return state >= 0 && atomic_compare_exchange_strong(
                             &link->state, &state, (deadline_ns & ~(int64_t)PHASE_MASK) | phase);
}

cvd_connection_fate cvd_connection_read_fate(const cvd_connection *link)
{
    const int64_t state = link->state;
    return state < 0 ? (cvd_connection_fate)-state : CVD_CONNECTION_OPEN;
}

int cvd_connection_socket(const cvd_connection *link)
{
    return link->socket;
}
