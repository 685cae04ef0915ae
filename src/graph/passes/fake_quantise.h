/* fake_quantise.h: quantising layers, and moves that bring them next to the layers that take codes.
 */
#pragma once

#include "graph/graph.h"

/* The coding that would hold all that the layer gives, if it only rounds each number in place. */
cvd_quantisation cvd_layer_quantisation(const cvd_graph *graph, const cvd_layer *layer);

/* Moves each past the copies that alone read it, and makes one of two that round alike. Exporters
 * write both kinds. No result changes. It leaves gaps for cvd_pass_remove_dead. */
void cvd_pass_move_quantisers(cvd_graph *graph);
