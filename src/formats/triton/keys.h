/* keys.h: which keys of Triton's model configuration convd reads, passes over or refuses. */
#pragma once

#include "base/text.h"

#include <cJSON.h>

/* Takes the tree that cvd_pbtxt_parse gives. On success each key that convd reads is a message or
 * a value as it should be, and is not repeated unless it may be. The keys that are passed over are
 * appended to *ignored, with ", " between them. */
cvd_status cvd_triton_check_keys(const cJSON *root, cvd_text *ignored, cvd_error *err);
