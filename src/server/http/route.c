#include "server/http/route.h"

#include "base/arith.h"
#include "server/core/model_registry.h"
#include "server/kserve/number.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* M stands for a model's name, V for an optional "/versions/NUMBER", and R for a region's name.
 * The first that matches wins. proto/openapi.json describes the same routes. */
static const struct {
    const char *pattern;
    cvd_route_kind kind;
    cvd_control control;
    bool posted;
} routes[] = {
    {"/v2/models/stats", CVD_ROUTE_CONTROL, CVD_CONTROL_STATISTICS, false},
    {"/v2/models/MV/infer", CVD_ROUTE_INFER, CVD_CONTROL_NONE, true},
    {"/v2/models/MV/predict", CVD_ROUTE_PREDICT, CVD_CONTROL_NONE, true},
    {"/v2/models/MV", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL, false},
    {"/v2/models/MV/ready", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL_READY, false},
    {"/v2/models/MV/config", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL_CONFIG, false},
    {"/v2/models/MV/stats", CVD_ROUTE_CONTROL, CVD_CONTROL_STATISTICS, false},
    {"/v2", CVD_ROUTE_CONTROL, CVD_CONTROL_SERVER, false},
    {"/v2/health/live", CVD_ROUTE_CONTROL, CVD_CONTROL_LIVE, false},
    {"/v2/health/ready", CVD_ROUTE_CONTROL, CVD_CONTROL_READY, false},
    {"/metrics", CVD_ROUTE_METRICS, CVD_CONTROL_NONE, false},
    {"/", CVD_ROUTE_PAGE, CVD_CONTROL_NONE, false},
    {"/page.js", CVD_ROUTE_PAGE_SCRIPT, CVD_CONTROL_NONE, false},
    {"/page.css", CVD_ROUTE_PAGE_STYLE, CVD_CONTROL_NONE, false},
    {"/status", CVD_ROUTE_STATUS, CVD_CONTROL_NONE, false},
    {"/v2/models/MV/races", CVD_ROUTE_RACES, CVD_CONTROL_NONE, false},
    {"/v2/repository/index", CVD_ROUTE_CONTROL, CVD_CONTROL_INDEX, true},
    {"/v2/repository/models/M/load", CVD_ROUTE_CONTROL, CVD_CONTROL_LOAD, true},
    {"/v2/repository/models/M/unload", CVD_ROUTE_CONTROL, CVD_CONTROL_UNLOAD, true},
    {"/v2/systemsharedmemory/status", CVD_ROUTE_CONTROL, CVD_CONTROL_REGION_STATUS, false},
    {"/v2/systemsharedmemory/unregister", CVD_ROUTE_CONTROL, CVD_CONTROL_REGION_UNREGISTER, true},
    {"/v2/systemsharedmemory/region/R/status", CVD_ROUTE_CONTROL, CVD_CONTROL_REGION_STATUS, false},
    {"/v2/systemsharedmemory/region/R/register", CVD_ROUTE_CONTROL, CVD_CONTROL_REGION_REGISTER,
     true},
    {"/v2/systemsharedmemory/region/R/unregister", CVD_ROUTE_CONTROL, CVD_CONTROL_REGION_UNREGISTER,
     true},
    {"/v2/cudasharedmemory/status", CVD_ROUTE_CONTROL, CVD_CONTROL_CUDA_STATUS, false},
    {"/v2/cudasharedmemory/unregister", CVD_ROUTE_CONTROL, CVD_CONTROL_CUDA_UNREGISTER, true},
    {"/v2/cudasharedmemory/region/R/status", CVD_ROUTE_CONTROL, CVD_CONTROL_CUDA_STATUS, false},
    {"/v2/cudasharedmemory/region/R/register", CVD_ROUTE_CONTROL, CVD_CONTROL_CUDA_REGISTER, true},
    {"/v2/cudasharedmemory/region/R/unregister", CVD_ROUTE_CONTROL, CVD_CONTROL_CUDA_UNREGISTER,
     true},
};

static bool skip_prefix(const char **path, const char *prefix)
{
    const size_t length = strlen(prefix);
    if (strncmp(*path, prefix, length) != 0)
        return false;
    *path += length;
    return true;
}

/* Decodes up to the next slash. False if that is empty, too long or holds a NUL. */
static bool take_segment(const char **path, char *out, size_t capacity)
{
    const char *at = *path;
    size_t length = 0;
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((const char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        if (byte == '\0' || length + 1 == capacity)
            return false;
        out[length++] = byte;
    }
    out[length] = '\0';
    *path = at;
    return length > 0;
}

static bool take_version(const char **path, int64_t *out)
{
    char version[24];
    return !skip_prefix(path, "/versions/") ||
           (take_segment(path, version, sizeof version) && cvd_count_parse(version, out));
}

static bool matches(cvd_route *out, const char *pattern, const char *path)
{
    *out = (cvd_route){.version = CVD_LATEST_VERSION};
    bool sound = true;
    for (; sound && *pattern; pattern++) {
        if (*pattern == 'M')
            sound = take_segment(&path, out->model, sizeof out->model);
        else if (*pattern == 'R')
            sound = take_segment(&path, out->region, sizeof out->region);
        else if (*pattern == 'V')
            sound = take_version(&path, &out->version);
        else
            sound = *path++ == *pattern;
    }
    return sound && *path == '\0';
}

cvd_status cvd_route_parse(cvd_route *out, const char *path, cvd_error *err)
{
    for (size_t i = 0; i < CVD_COUNT(routes); i++) {
        if (matches(out, routes[i].pattern, path)) {
            out->kind = routes[i].kind;
            out->control = routes[i].control;
            out->posted = routes[i].posted;
            return CVD_OK;
        }
    }
    return cvd_fail(err, CVD_ENOENT,
                    "there is no route %.200s; expected /v2, /v2/health/{live,ready}, /metrics, "
                    "/v2/repository/index or "
                    "/v2/models/NAME[/versions/NUMBER][/{ready,config,stats,infer,predict}]",
                    path);
}
