/* prometheus.h: the page at /metrics, in Prometheus's text format. Safe to call from any thread. */
#pragma once

#include "server/core/service.h"

#define CVD_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The families of the models, and those of the process and its devices. */
void cvd_metrics_write(cvd_text *out, const cvd_registry *registry, int64_t now_ns);
void cvd_metrics_write_process(cvd_text *out, cvd_service *service);

void cvd_metrics_write_heading(cvd_text *out, const char *name, const char *type, const char *help);
