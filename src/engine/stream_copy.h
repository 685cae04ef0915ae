/* stream_copy.h: a copy with non-temporal stores, which bypass the CPU's caches. */
#pragma once

#include <stddef.h>

/* As memcpy, for a destination that is in no cache and that only a device will read: it is neither
 * fetched before it is overwritten, nor does it push anything out. */
void cvd_stream_copy(void *to, const void *from, size_t bytes);
