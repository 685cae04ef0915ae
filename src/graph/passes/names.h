/* names.h: unique names for the layers of a format that does not promise them. */
#pragma once

#include "graph/graph.h"

/* A layer with the name of an input or of an earlier layer gets "@" and its index after it. */
cvd_status cvd_graph_separate_names(cvd_graph *graph, cvd_error *err);
