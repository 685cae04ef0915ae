/* reflection.h: gRPC's server reflection, by which tools such as grpcurl learn the messages. */
#pragma once

#include "server/grpc/protobuf.h"

/* Appends the ServerReflectionResponse to a ServerReflectionRequest. */
cvd_status cvd_reflection_answer(cvd_text *out, cvd_proto_span request, cvd_error *err);
