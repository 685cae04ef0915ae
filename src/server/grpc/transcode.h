/* transcode.h: writes one of the protocol's JSON documents as the message of the same form. */
#pragma once

#include "base/text.h"

#include <cJSON.h>
#include <protobuf-c/protobuf-c.h>

/* Members are matched with fields by name, and those without a field are left out. Where the
 * message only wraps what the document holds, the document becomes its one field. A list that
 * stands for a map has its keys in "name". */
void cvd_transcode(cvd_text *out, const ProtobufCMessageDescriptor *message, const cJSON *document);
