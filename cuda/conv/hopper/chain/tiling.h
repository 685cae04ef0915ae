/* tiling.h: two 1x1 convolutions in a row as one kernel, with perhaps a third of any size in
 * front: a bottleneck's 3x3, its expansion and the next block's reduction, or a two-layer MLP.
 *
 * A block keeps a tile of pixels. The head's results stay in registers. The middle GEMM is made
 * in chunks of 64 channels, each of which is stored if others read it, and goes from registers
 * straight into the tail's sums. All weights pass through one ring of equal slots, in the order of
 * their use.
 *
 * In 8 bits a step of the tail takes two chunks, and the head's results are one step of the middle
 * GEMM, with a slot to itself. */
#pragma once

#include "common/divisor.h"
#include "conv/hopper/igemm/tiling.h"

/* The compiled kernels, as X(warpgroups, head columns, tail columns). A warpgroup has 64 pixels. */
#define CVD_CHAIN_NARROW(X, warpgroups)                                                            \
    X(warpgroups, 0, 64)                                                                           \
    X(warpgroups, 0, 128)                                                                          \
    X(warpgroups, 64, 64)                                                                          \
    X(warpgroups, 64, 128)
#define CVD_CHAIN_WIDE(X, warpgroups)                                                              \
    X(warpgroups, 0, 192)                                                                          \
    X(warpgroups, 0, 256)                                                                          \
    X(warpgroups, 128, 128)                                                                        \
    X(warpgroups, 128, 256)
#define CVD_CHAIN_TILES(X)                                                                         \
    CVD_CHAIN_NARROW(X, 1)                                                                         \
    CVD_CHAIN_NARROW(X, 2)                                                                         \
    CVD_CHAIN_NARROW(X, 3)                                                                         \
    CVD_CHAIN_WIDE(X, 1)                                                                           \
    CVD_CHAIN_WIDE(X, 2)

/* Those in 8 bits, for uint8 and for E4M3. */
#define CVD_CHAIN_QUANT_TILES(X)                                                                   \
    X(3, 0, 64)                                                                                    \
    X(3, 64, 64)                                                                                   \
    X(3, 0, 128)                                                                                   \
    X(3, 64, 128)                                                                                  \
    X(3, 128, 128)                                                                                 \
    X(2, 128, 256)                                                                                 \
    X(2, 0, 128)                                                                                   \
    X(2, 0, 256)                                                                                   \
    X(2, 64, 64)                                                                                   \
    X(2, 64, 128)                                                                                  \
    X(2, 128, 128)

enum { CVD_CHAIN_FIRST_QUANT_KERNEL = CVD_CHAIN_TILES(CVD_IGEMM_ONE) };

/* How many times 32 bytes of each step the head multiplies. In 8 bits a narrow one takes half. */
#define CVD_CHAIN_HEAD_SLICES(head, quantised)                                                     \
    ((head) == 0 ? 0 : (quantised) && (head) == 64 ? 2 : 4)

/* The rows of 128 bytes in a slot. */
#define CVD_CHAIN_SLOT_ROWS(head, tail) ((head) ? (head) : (tail) % 128 ? 64 : 128)

enum { CVD_CHAIN_CHUNK = 64, CVD_CHAIN_MAX_INPUTS = 2, CVD_CHAIN_BARRIER_BYTES = 1024 };

typedef struct {
    bool has_head;
    cvd_fused_gemm head, middle, tail;
} cvd_chain;

/* False unless the whole step is such a chain. */
bool cvd_step_chain(const cvd_step *step, cvd_chain *out);

typedef struct {
    int chunks, tail_bands;
    int input_steps; /* those of the middle GEMM that come from memory */
    int inputs;      /* tiles of them in flight */
    int tile_slots;  /* that one tile uses */
    int inputs_offset;
    cvd_divisor width, height; /* of the output */
} cvd_chain_layout;

/* Without a head, `front` is the middle GEMM's tiling. It also describes the ring, the patches and
 * the output buffers, as for the implicit GEMM. */
typedef struct {
    cvd_igemm_tiling front, middle, tail;
    cvd_chain_layout layout;
} cvd_chain_tiling;

const char *cvd_chain_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_chain_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS]);
cvd_chain_tiling cvd_chain_make_tiling(const cvd_step *step, const cvd_gpu *gpu,
                                       const cvd_config *config);
