/* table.h: all kernels of one instruction set. Each set's file includes this once, and the build
 * gives that file alone the set's compiler flags, so the program still starts without it. */
#pragma once

#include "cpu/simd/attention.h"
#include "cpu/simd/depthwise.h"
#include "cpu/simd/gemm.h"
#include "cpu/simd/reductions.h"
#include "cpu/simd/winograd.h"

#define KERNEL_TABLE(set, rate)                                                                    \
    {                                                                                              \
        .isa = (set), .lanes = LANES, .panel = PANEL_VECTORS * LANES, .tile_rows = WIDE_TILE_ROWS, \
        .flops_per_s = (rate), .gemm = gemm, .depthwise = depthwise,                               \
        .winograd_input = winograd_input, .winograd_output = winograd_output, .map = map,          \
        .scale = scale, .pool = pool, .normalise_whole = normalise_whole,                          \
        .normalise_columns = normalise_columns, .softmax = softmax,                                \
        .online_softmax = online_softmax,                                                          \
    }
