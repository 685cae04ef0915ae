/* volume.h: what the operators that slide a window through a volume share. */
#pragma once

#include "graph/ops/window.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name inside offsetof */
#define CVD_DEPTH_ATTRIBUTES(member)                                                               \
    {CVD_ATTRIBUTE("depth", INT, member.depth.planes), .required = true},                          \
        {CVD_ATTRIBUTE("height", INT, member.depth.height), .required = true},                     \
        {CVD_ATTRIBUTE("depth_kernel", INT, member.depth.size), .required = true},                 \
        {CVD_ATTRIBUTE("depth_stride", INT, member.depth.stride), .initial = 1},                   \
        {CVD_ATTRIBUTE("depth_dilation", INT, member.depth.dilation), .initial = 1},               \
        {CVD_ATTRIBUTE("pad_front", INT, member.depth.pad_before)},                                \
    {                                                                                              \
        CVD_ATTRIBUTE("pad_back", INT, member.depth.pad_after)                                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Checks the operation as its 2-D counterpart `flat` would be checked, on a plane and then along
 * the depth, and sets the output's shape. */
cvd_status cvd_volume_infer(const cvd_operation *operation, cvd_op flat, const cvd_shape *input,
                            cvd_shape *output, cvd_error *err);

/* The number of taps. */
int64_t cvd_volume_taps(const cvd_operation *operation);

/* Moves an output's place to the input pixel under a tap, which counts [T][R][S]. False if that is
 * padding. */
bool cvd_volume_tap(const cvd_window *window, const cvd_depth *depth, int64_t width, int64_t tap,
                    cvd_point *at);
