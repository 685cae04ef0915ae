/* grpc_client.h: just enough of a gRPC client for a load generator. It has no TLS, and one call at
 * a time on a connection. The kernel takes a message from its file, so the client never touches it.
 */
#pragma once

#include "cli/loadgen/http_client.h"

#include <cJSON.h>

typedef struct cvd_grpc_client cvd_grpc_client;

/* The message, which has its five bytes of prefix, and the peer must outlive the client. file holds
 * the same bytes, or is -1. NULL if memory ran out. */
cvd_grpc_client *cvd_grpc_client_create(const cvd_http_peer *peer, const char *method,
                                        const cvd_text *message, int file);
void cvd_grpc_client_destroy(cvd_grpc_client *client); /* accepts NULL */

/* These three give false if the connection is of no more use. */
bool cvd_grpc_client_start(cvd_grpc_client *client);
/* Call it after starting and after feeding. *blocked says that the socket took less than there was.
 */
bool cvd_grpc_client_send(cvd_grpc_client *client, int socket, bool *blocked);
bool cvd_grpc_client_feed(cvd_grpc_client *client, const char *bytes, size_t count);

/* 0 until the call has ended, and then as in HTTP: 200, 503 for UNAVAILABLE, or 500. */
int cvd_grpc_client_status(const cvd_grpc_client *client);
bool cvd_grpc_client_may_start(const cvd_grpc_client *client); /* false after a GOAWAY */

/* These use a connection of their own. The first gives the inputs as HTTP's metadata has them. */
cvd_status cvd_grpc_fetch_metadata(cJSON **out, const cvd_http_peer *peer, const char *model,
                                   cvd_error *err);
cvd_status cvd_grpc_try_inference(const cvd_http_peer *peer, const cvd_text *message,
                                  cvd_error *err);

/* A ModelInferRequest, from inputs that are described as for HTTP, and all their bytes. */
void cvd_grpc_write_inference(cvd_text *out, const char *model, const cJSON *inputs,
                              const cvd_text *tensors);
