/* size_room.h: finding room in --model-memory for a call's new size. */
#pragma once

#include "server/core/call.h"

/* Frees some memory, or else asks a busy model to become idle and pauses for a moment. It never
 * waits for longer, since that model's own sizes may need this thread. Gives whether the call
 * should take another turn. */
bool cvd_size_seek_room(cvd_call *call);
