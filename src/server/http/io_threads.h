/* io_threads.h: a listening socket and the I/O threads behind it.
 *
 * Each thread runs a libmicrohttpd daemon of its own, which no other thread touches. The library's
 * own pool leaves a burst of connections to whichever thread wakes first, and that thread then
 * limits the whole server. Here each goes to the thread that has the fewest. */
#pragma once

#include "server/core/listener.h"
#include "server/core/service.h"

typedef struct cvd_endpoint cvd_endpoint;
typedef struct cvd_io_thread cvd_io_thread;

typedef struct {
    cvd_service *service;
    const char *address;
    int threads, most_connections;
    bool encrypted;
    bool probes_only; /* health and metrics, which need no token here */
    bool polls;       /* one thread at a time stays awake for a moment after its last event */
} cvd_endpoint_options;

cvd_status cvd_endpoint_open(cvd_endpoint **out, const cvd_endpoint_options *options,
                             cvd_error *err);
void cvd_endpoint_close(cvd_endpoint *endpoint); /* no connection may be suspended; accepts NULL */
const cvd_listener *cvd_endpoint_listener(const cvd_endpoint *endpoint);

const cvd_endpoint_options *cvd_io_thread_endpoint(const cvd_io_thread *io);
const cvd_listener *cvd_io_thread_listener(const cvd_io_thread *io);
/* Called on that thread, whenever the library has moved a request or a reply along. */
void cvd_io_thread_note_progress(cvd_io_thread *io);
/* Has that thread run the task. Safe to call from any thread. */
void cvd_io_thread_post(cvd_io_thread *io, cvd_work *work);
