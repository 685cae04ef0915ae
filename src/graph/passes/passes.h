/* passes.h: the rewrites behind cvd_graph_optimise and cvd_graph_quantise, each in linear time. A
 * pass removes a layer by releasing it, and leaves the gap for cvd_pass_remove_dead to close. */
#pragma once

#include "graph/graph.h"

/* Drops released and unused layers and their tensors, and renumbers the rest. */
cvd_status cvd_pass_remove_dead(cvd_graph *graph, cvd_error *err);

/* Turns linear layers into convolutions, and bypasses flattens wherever that is possible. */
void cvd_pass_lower(cvd_graph *graph);

/* Turns two products with a softmax between them into an attention, if nothing else reads the
 * scores. */
cvd_status cvd_pass_attention(cvd_graph *graph, cvd_error *err);

/* Merges scales, sums and activations into the layer that feeds them. */
cvd_status cvd_pass_fuse(cvd_graph *graph, cvd_error *err);

/* The producer takes over its only consumer's output and activation. The consumer is released. */
void cvd_pass_absorb(cvd_graph *graph, cvd_layer *producer, cvd_layer *consumer);

/* For a layer that is an elementwise quantiser, the quantisation that holds its results exactly. */
cvd_quantisation cvd_layer_quantisation(const cvd_graph *graph, const cvd_layer *layer);

/* Moves each quantiser past the copies that alone read it, and merges two equal ones in a row, so
 * that it stands next to the layer that reads it. Exporters write both forms. No result changes. */
void cvd_pass_move_quantisers(cvd_graph *graph);
