/* depthwise.h: the convolutions that the depthwise microkernel runs, with a channel per lane. */
#pragma once

#include "cpu/layer.h"

/* One thread's time for an output pixel, for the cost model. */
double cvd_sliding_pixel_s(const cvd_conv *conv, const cvd_kernels *kernels);

cvd_status cvd_sliding_pack(cvd_cpu_layer *layer, const cvd_node *node, cvd_weight_pool *pool,
                            cvd_error *err);

/* Works out `count` lines of output from line `first` on, which goes to the epilogue's first row.
 */
void cvd_sliding_lines(const cvd_cpu_layer *layer, int64_t first, int64_t count,
                       const cvd_cpu_epilogue *out);
