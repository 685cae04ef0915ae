/* ports.h: the keys that say how callers see a layer list's inputs and outputs. */
#pragma once

#include "formats/json.h"
#include "graph/graph.h"

/* The port has just been added to the graph. `object` may be NULL. */
cvd_status cvd_list_read_input(cvd_graph *graph, cvd_port *input, const cJSON *object,
                               cvd_error *err);
cvd_status cvd_list_read_output(const cvd_graph *graph, cvd_port *output, const cJSON *object,
                                cvd_error *err);

void cvd_list_put_port(cJSON *object, const cvd_graph *graph, const cvd_port *port);
