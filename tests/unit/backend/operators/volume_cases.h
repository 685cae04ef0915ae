/* volume_cases.h: rows of awkward shapes for 3-D windows and transposed convolutions. Each adds
 * layers to the graph. */
#pragma once

#include "graph/build/builder.h"

void volume_convs(cvd_builder *b);
void volume_pools(cvd_builder *b);
/* These add chains of layers, each of which is one fused step. */
void activated_volume_convs(cvd_builder *b);
void transposed_convs(cvd_builder *b);
