/* shared_weights.h: lets a model's further shapes use the weights of its first. A layer's arrays
 * are then the same in every shape and last as long as the model, which makes them its identity in
 * a weight pool. */
#pragma once

#include "graph/graph.h"

/* Each layer of the graph that has an equal in the lender frees its own weights and points to that
 * layer's. *borrows says which do, by layer. */
cvd_status cvd_weights_borrow(cvd_graph *graph, const cvd_graph *lender, bool **borrows,
                              cvd_error *err);
/* Before the graph is destroyed: clears those pointers, and frees `borrows`, which may be NULL. */
void cvd_weights_give_back(cvd_graph *graph, bool *borrows);

/* Once nothing more will be packed: frees the convolutions' filters, which are most of a model. The
 * other arrays stay, since tasks read them to tell what the outputs mean. `borrows` may be NULL. */
void cvd_weights_drop_filters(cvd_graph *graph, const bool *borrows);
