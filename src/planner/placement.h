/* placement.h: lets producers write into their part of a concat, and readers see a slice in place.
 */
#pragma once

#include "backend/step.h"

/* Sets graph->placement, unless no tensors can share a buffer. The graph must not change again. */
cvd_status cvd_graph_place_tensors(cvd_graph *graph, cvd_precision precision, cvd_error *err);
