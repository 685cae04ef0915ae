/* request_timeout.h: finds an inference request's timeout before its model is there to parse it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* 0 if the JSON at the start of the body has none. Its faults are left to the parser. */
uint64_t cvd_request_peek_timeout_us(const char *body, size_t bytes);
