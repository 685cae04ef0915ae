#include "server/kserve/request_timeout.h"

#include "base/arith.h"
#include "server/core/limits.h"

#include <cJSON.h>
#include <math.h>
#include <string.h>

static uint64_t timeout_in(const char *parameters, const char *end)
{
    cJSON *object = cJSON_ParseWithLength(
        parameters, (size_t)cvd_min(end - parameters, CVD_MAX_ENVELOPE_BYTES));
    const double us = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(object, "timeout"));
    cJSON_Delete(object);
    return us >= 1 ? (uint64_t)fmin(us, 0x1p63) : 0;
}

/* The tensors are only stepped over, since a tree of them would take many times their memory. */
uint64_t cvd_request_peek_timeout_us(const char *body, size_t bytes)
{
    static const char key[] = "\"parameters\"";
    const char *end = body + bytes;
    bool follows_key = false;
    int64_t depth = 0;
    for (const char *at = body; at < end; at++) {
        if (*at == '"') {
            follows_key = depth == 1 && (size_t)(end - at) >= strlen(key) &&
                          memcmp(at, key, strlen(key)) == 0;
            for (at += at < end - 1; at < end - 1 && *at != '"'; at++)
                at += *at == '\\' && at < end - 2;
        } else if (*at == '{' && follows_key) {
            return timeout_in(at, end);
        } else if (*at == '{' || *at == '[') {
            follows_key = false;
            depth++;
        } else if ((*at == '}' || *at == ']') && --depth <= 0) {
            break;
        }
    }
    return 0;
}
