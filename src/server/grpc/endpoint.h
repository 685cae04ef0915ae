/* endpoint.h: the gRPC port, with an event loop on each of several threads. A connection stays with
 * the loop that had the fewest when it came. */
#pragma once

#include "server/core/listener.h"
#include "server/core/service.h"

typedef struct cvd_grpc_endpoint cvd_grpc_endpoint;

typedef struct {
    cvd_service *service;
    const char *address;
    int threads, most_connections;
    bool polls; /* one thread at a time stays awake for a moment after its last event */
} cvd_grpc_options;

cvd_status cvd_grpc_open(cvd_grpc_endpoint **out, const cvd_grpc_options *options, cvd_error *err);
const cvd_listener *cvd_grpc_listener(const cvd_grpc_endpoint *endpoint);
/* Asks the present connections to go away, and still takes new ones. Accepts NULL, as do the rest.
 */
void cvd_grpc_shed(cvd_grpc_endpoint *endpoint);
/* Closes the port too, and waits a moment at most until each client has learnt which of its calls
 * is the last. All calls up to that one have been admitted by then. */
void cvd_grpc_quiesce(cvd_grpc_endpoint *endpoint);
void cvd_grpc_close(cvd_grpc_endpoint *endpoint); /* no call may be running */
