/* origin.h: which web pages may call the server, and by which names. A browser sends requests for
 * any page that it shows, so listening on loopback keeps no site out. Safe from any thread. */
#pragma once

#include "server/core/listener.h"
#include "server/core/options.h"

/* The status page sends it. Another site cannot without a preflight, which is refused. */
#define CVD_PAGE_HEADER "X-Convd-Page"

/* A request's headers, each NULL if it is absent. */
typedef struct {
    const char *host, *origin, *fetch_site, *fetch_mode, *page, *user_agent, *language;
} cvd_provenance;

/* Fails for a value of --allow-origin or --allow-host that no request could match. */
cvd_status cvd_origin_check_options(const cvd_server_options *options, cvd_error *err);

/* Fails for a request that must be refused. Otherwise *allowed_origin is the value of
 * Access-Control-Allow-Origin, or NULL if the reply needs none. */
cvd_status cvd_origin_check(const cvd_server_options *options, const cvd_listener *listener,
                            const cvd_provenance *request, const char **allowed_origin,
                            cvd_error *err);
