/* pbtxt.h: Protocol Buffers' text format, read without a schema. */
#pragma once

#include "base/error.h"

#include <cJSON.h>

/* A message becomes an object and any other value a string. A repeated field, whether it is written
 * as a list or not, becomes several members of one name. The caller ends *out with cJSON_Delete. */
cvd_status cvd_pbtxt_parse(cJSON **out, const char *text, cvd_error *err);
