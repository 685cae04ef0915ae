/* size_limits.h: finds out which sizes a graph takes, by building it for some. */
#pragma once

#include "graph/open_axes.h"

/* It needs `first`, `import`, and each input's `axes` and any `limit`. `growing` starts as the axes
 * that are expected to grow. It fills in the rest. */
cvd_status cvd_size_limits_find(cvd_open_axes *open, cvd_error *err);
