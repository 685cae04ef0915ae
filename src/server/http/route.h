/* route.h: what a URL's path asks for. */
#pragma once

#include "base/error.h"
#include "server/core/limits.h"
#include "server/kserve/control.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    CVD_ROUTE_CONTROL,
    CVD_ROUTE_INFER,
    CVD_ROUTE_PREDICT,
    CVD_ROUTE_METRICS,
    CVD_ROUTE_PAGE,
    CVD_ROUTE_PAGE_SCRIPT,
    CVD_ROUTE_PAGE_STYLE,
    CVD_ROUTE_STATUS,
    CVD_ROUTE_RACES,
} cvd_route_kind;

#define CVD_REQUEST_ID_HEADER "X-Request-Id"

typedef struct {
    cvd_route_kind kind;
    cvd_control control; /* CVD_CONTROL_NONE for the other kinds */
    bool posted;         /* it takes POST, not GET */
    /* Decoded; empty unless the path has one. */
    char model[CVD_MAX_MODEL_NAME_BYTES + 1], region[CVD_MAX_MODEL_NAME_BYTES + 1];
    int64_t version; /* CVD_LATEST_VERSION if the path has none */
} cvd_route;

static inline const char *cvd_route_methods(const cvd_route *route)
{
    return route->posted ? "POST" : "GET, HEAD";
}

/* The path has no query and is still percent-encoded. CVD_ENOENT if there is no such route. */
cvd_status cvd_route_parse(cvd_route *out, const char *path, cvd_error *err);
