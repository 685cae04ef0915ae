#include "server/core/connections.h"

#include "base/awake.h"
#include "base/wait.h"
#include "server/core/limits.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { PHASE_MASK = 3 };

struct cvd_connection {
    LIST_ENTRY(cvd_connection) entry;
    const void *port;
    int socket;
    cvd_socket_refuser *refuse;
    bool is_call;
    void (*notify)(void *context); /* NULL unless it is multiplexed */
    void *context;
    int64_t transfer_ns;
    const void *_Atomic held;
    _Atomic int64_t memory_bytes;
    atomic_bool fed; /* since the last sweep */
    /* The bytes received. Each new phase adds CVD_STALL_BYTES, so that it counts as progress. */
    _Atomic int64_t progress;
    /* Under the lock: the progress, the bytes that the peer had acknowledged, and the time, when
     * the connection last advanced by CVD_STALL_BYTES. */
    int64_t marked_progress, marked_acknowledged, marked_ns;
    /* A cvd_connection_fate negated, or the deadline with the phase in its last bits. One word, so
     * that the I/O thread and a sweep cannot both decide to write a reply. */
    _Atomic int64_t state;
};

void cvd_connections_init(cvd_connections *connections, int64_t transfer_ns)
{
    *connections = (cvd_connections){.transfer_ns = transfer_ns, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static cvd_connection *add(cvd_connections *connections, const cvd_connection *fields)
{
    cvd_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = *fields;
    connection->transfer_ns = connections->transfer_ns;
    cvd_connection_enter(connection, CVD_CONNECTION_IDLE);
    pthread_mutex_lock(&connections->lock);
    LIST_INSERT_HEAD(&connections->all, connection, entry);
    connections->count += !connection->is_call;
    pthread_mutex_unlock(&connections->lock);
    return connection;
}

cvd_connection *cvd_connections_add(cvd_connections *connections, const void *port, int socket,
                                    cvd_socket_refuser *refuse)
{
    return add(connections, &(cvd_connection){.port = port, .socket = socket, .refuse = refuse});
}

cvd_connection *cvd_connections_add_multiplexed(cvd_connections *connections,
                                                const cvd_multiplexed *what)
{
    return add(connections, &(cvd_connection){.port = what->port,
                                              .socket = what->socket,
                                              .is_call = what->is_call,
                                              .notify = what->notify,
                                              .context = what->context});
}

void cvd_connections_remove(cvd_connections *connections, cvd_connection *connection)
{
    if (!connection)
        return;
    pthread_mutex_lock(&connections->lock);
    LIST_REMOVE(connection, entry);
    connections->count -= !connection->is_call;
    pthread_mutex_unlock(&connections->lock);
    free(connection);
}

cvd_outcome cvd_connection_explain(const cvd_connection *connection, cvd_error *out)
{
    const cvd_connection_fate fate = cvd_connection_read_fate(connection);
    if (fate == CVD_CONNECTION_OVERDUE)
        cvd_error_set(out, CVD_EBUSY, "the body took over %g s (--transfer-timeout)",
                      (double)connection->transfer_ns * 1e-9);
    else if (fate == CVD_CONNECTION_EVICTED)
        cvd_error_set(out, CVD_EBUSY,
                      "the model was replaced or unloaded while the body was arriving");
    else
        cvd_error_set(out, CVD_EBUSY,
                      "the body had stalled, and its memory or its connection was needed");
    return fate == CVD_CONNECTION_EVICTED ? CVD_NOT_READY : CVD_SLOW_UPLOAD;
}

/* Does nothing if the connection has moved on from that state. */
static void cut(cvd_connection *connection, int64_t state, cvd_connection_fate fate)
{
    if (state < 0 || !atomic_compare_exchange_strong(&connection->state, &state, -(int64_t)fate))
        return;
    if (connection->notify) {
        connection->notify(connection->context);
        return;
    }
    if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING && connection->refuse) {
        cvd_error why;
        const cvd_outcome outcome = cvd_connection_explain(connection, &why);
        connection->refuse(connection->socket, outcome, why.text);
    }
    shutdown(connection->socket, SHUT_RDWR);
}

/* When a client's last bytes and its hang-up arrive together, libmicrohttpd's edge-triggered loop
 * reads the bytes and misses the hang-up. The upload would then hold its slots, and delay a stop,
 * until the idle timeout. Shutting the finished half of the socket raises a new event. */
static void notice_hang_up(cvd_connection *connection)
{
    if (atomic_exchange(&connection->fed, false) && cvd_connection_has_hung_up(connection))
        shutdown(connection->socket, SHUT_RD);
}

static bool has_advanced(const cvd_connection *connection)
{
    return connection->progress - connection->marked_progress >= CVD_STALL_BYTES;
}

/* libmicrohttpd does not tell how much of a reply it has sent, so the kernel is asked. That says
 * nothing of one call among several. */
static bool reader_has_advanced(cvd_connection *connection)
{
    if (connection->is_call)
        return false;
    struct tcp_info info = {0};
    getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    if ((int64_t)info.tcpi_bytes_acked - connection->marked_acknowledged < CVD_STALL_BYTES)
        return false;
    connection->marked_acknowledged = (int64_t)info.tcpi_bytes_acked;
    return true;
}

static void mark_progress(cvd_connection *connection, int64_t state, int64_t now_ns)
{
    if (has_advanced(connection) || (state >= 0 && (state & PHASE_MASK) == CVD_CONNECTION_SENDING &&
                                     reader_has_advanced(connection))) {
        connection->marked_progress = connection->progress;
        connection->marked_ns = now_ns;
    }
}

void cvd_connections_sweep(cvd_connections *connections, int64_t now_ns)
{
    pthread_mutex_lock(&connections->lock);
    connections->swept_ns = now_ns;
    for (cvd_connection *connection = LIST_FIRST(&connections->all); connection;
         connection = LIST_NEXT(connection, entry)) {
        const int64_t state = connection->state;
        mark_progress(connection, state, now_ns);
        if (state <= now_ns)
            cut(connection, state, CVD_CONNECTION_OVERDUE);
        else if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING)
            notice_hang_up(connection);
    }
    pthread_mutex_unlock(&connections->lock);
}

void cvd_connections_evict(cvd_connections *connections, const void *held)
{
    pthread_mutex_lock(&connections->lock);
    for (cvd_connection *connection = LIST_FIRST(&connections->all); connection;
         connection = LIST_NEXT(connection, entry)) {
        const int64_t state = connection->state;
        if ((state & PHASE_MASK) == CVD_CONNECTION_RECEIVING && connection->held == held)
            cut(connection, state, CVD_CONNECTION_EVICTED);
    }
    pthread_mutex_unlock(&connections->lock);
}

static bool has_stalled(const cvd_connections *connections, const cvd_connection *connection,
                        int64_t state)
{
    return state >= 0 && (state & PHASE_MASK) != CVD_CONNECTION_WAITING &&
           !has_advanced(connection) &&
           connections->swept_ns - connection->marked_ns >= CVD_STALL_MS * INT64_C(1000000);
}

/* A client is not to blame while its bytes lie unread, or while it has been sent nothing more. */
static bool waits_for_server(const cvd_connection *connection, int64_t state)
{
    const bool sending = (state & PHASE_MASK) == CVD_CONNECTION_SENDING;
    if (sending && connection->is_call) /* flow control keeps a reply out of the socket */
        return false;
    int queued_bytes = 0;
    ioctl(connection->socket, sending ? SIOCOUTQ : SIOCINQ, &queued_bytes);
    return sending ? queued_bytes == 0 : queued_bytes > 0;
}

/* What is needed: connections of a port, or memory if there is no port. */
typedef struct {
    const void *port;
    const cvd_connection *spared;
    const cvd_admission *admission;
    int64_t amount; /* of connections, or by which the transfer memory is to grow */
} shortage;

static int64_t yield_of(const cvd_connection *connection, const shortage *wanted)
{
    if (wanted->port)
        return connection->port == wanted->port;
    return connection == wanted->spared ? 0 : connection->memory_bytes;
}

/* A connection that was cut frees its memory at any moment, on its own thread. The total is read
 * after those are counted, or memory freed in between would be demanded again of another client. */
static bool relieve(cvd_connections *connections, const shortage *wanted)
{
    int64_t missing = 0;
    for (cvd_connection *connection = LIST_FIRST(&connections->all); connection;
         connection = LIST_NEXT(connection, entry))
        if (connection->state < 0)
            missing -= yield_of(connection, wanted);
    missing += wanted->admission ? cvd_admission_shortage_bytes(wanted->admission, wanted->amount)
                                 : wanted->amount;
    while (missing > 0) {
        int64_t oldest_state = 0, oldest_yield = 0;
        cvd_connection *oldest = NULL;
        for (cvd_connection *connection = LIST_FIRST(&connections->all); connection;
             connection = LIST_NEXT(connection, entry)) {
            const int64_t state = connection->state, yield = yield_of(connection, wanted);
            if (yield > 0 && has_stalled(connections, connection, state) &&
                (!oldest || connection->marked_ns <= oldest->marked_ns)) {
                oldest = connection;
                oldest_state = state;
                oldest_yield = yield;
            }
        }
        if (!oldest)
            return false;
        if (waits_for_server(oldest, oldest_state))
            oldest->marked_ns = connections->swept_ns;
        else
            cut(oldest, oldest_state, CVD_CONNECTION_STALLED);
        if (oldest->state < 0)
            missing -= oldest_yield;
    }
    return true;
}

bool cvd_connections_free_memory(cvd_connections *connections, const cvd_connection *spared,
                                 const cvd_admission *admission, int64_t growth_bytes)
{
    pthread_mutex_lock(&connections->lock);
    const bool relieved = relieve(
        connections, &(shortage){.spared = spared, .admission = admission, .amount = growth_bytes});
    pthread_mutex_unlock(&connections->lock);
    return relieved;
}

bool cvd_connections_free_connections(cvd_connections *connections, const void *port, int count)
{
    pthread_mutex_lock(&connections->lock);
    const bool relieved = relieve(connections, &(shortage){.port = port, .amount = count});
    pthread_mutex_unlock(&connections->lock);
    return relieved;
}

/* Only the connection's own thread writes it. */
static void advance(cvd_connection *connection, int64_t bytes)
{
    atomic_store_explicit(&connection->progress, connection->progress + bytes,
                          memory_order_release);
}

void cvd_connection_note_bytes(cvd_connection *connection, size_t bytes)
{
    advance(connection, (int64_t)bytes);
    atomic_store_explicit(&connection->fed, true, memory_order_release);
}

void cvd_connection_note_memory(cvd_connection *connection, int64_t bytes)
{
    atomic_store_explicit(&connection->memory_bytes, bytes, memory_order_release);
}

void cvd_connection_hold(cvd_connection *connection, const void *held)
{
    connection->held = held;
}

static bool enter_until(cvd_connection *connection, cvd_connection_phase phase, int64_t deadline_ns)
{
    advance(connection, CVD_STALL_BYTES);
    int64_t state = connection->state;
    return state >= 0 &&
           atomic_compare_exchange_strong(&connection->state, &state,
                                          (deadline_ns & ~(int64_t)PHASE_MASK) | phase);
}

bool cvd_connection_enter(cvd_connection *connection, cvd_connection_phase phase)
{
    const int64_t pause_ns =
        phase == CVD_CONNECTION_IDLE ? CVD_IDLE_TIMEOUT_S * INT64_C(1000000000) : 0;
    const bool endless = phase == CVD_CONNECTION_WAITING || connection->transfer_ns == 0;
    return enter_until(connection, phase,
                       endless ? CVD_NEVER : cvd_awake_ns() + pause_ns + connection->transfer_ns);
}

bool cvd_connection_rest(cvd_connection *connection)
{
    return enter_until(connection, CVD_CONNECTION_IDLE, CVD_NEVER);
}

cvd_connection_fate cvd_connection_read_fate(const cvd_connection *connection)
{
    const int64_t state = connection->state;
    return state < 0 ? (cvd_connection_fate)-state : CVD_CONNECTION_OPEN;
}

/* A transport that multiplexes never stops reading, and so sees a hang-up itself. */
bool cvd_connection_has_hung_up(const cvd_connection *connection)
{
    return !connection->notify &&
           poll(&(struct pollfd){.fd = connection->socket, .events = POLLRDHUP}, 1, 0) > 0;
}
