/* http_request.h: one HTTP request and its reply, as libmicrohttpd's callbacks see them.
 * A connection stays on one I/O thread. Other threads have it only while it is suspended. */
#pragma once

#include "server/http/io_threads.h"

#include <microhttpd.h>

/* The access handler: called for the headers, for each chunk of the body, at its end, and again
 * after a resume. io is its cvd_io_thread, the socket's context is its cvd_connection, and the path
 * must still be percent-encoded. */
enum MHD_Result cvd_http_request_advance(void *io, struct MHD_Connection *connection,
                                         const char *path, const char *method, const char *version,
                                         const char *chunk, size_t *chunk_bytes, void **state);

/* For MHD_OPTION_NOTIFY_COMPLETED. */
void cvd_http_request_complete(void *unused, struct MHD_Connection *connection, void **state,
                               enum MHD_RequestTerminationCode how);
