/* map_chain.h: several elementwise layers as one step, whose inner results stay in registers. Each
 * link applies a function to operands from memory, to the result of the link before it, or to one
 * earlier result that was saved. */
#pragma once

#include "backend/fusion.h"
#include "backend/loops.h"

typedef enum { CVD_FROM_NOWHERE, CVD_FROM_MEMORY, CVD_FROM_LAST, CVD_FROM_SAVED } cvd_link_source;

typedef struct {
    cvd_function function;
    cvd_link_source sources[CVD_MAX_OPERANDS];
    const void *d_operands[CVD_MAX_OPERANDS];
    cvd_dtype types[CVD_MAX_OPERANDS];
    const float *d_bias; /* of a scale: it is added to the product, and has the offsets of y */
    bool saves;
    cvd_activation activation;
} cvd_link;

typedef struct {
    int count;
    cvd_link links[CVD_MAX_NODES];
    void *d_output;
    cvd_dtype output_type;
} cvd_map_chain;

#define CVD_MAP_CHAIN_OPS                                                                          \
    (1U << CVD_OP_MAP | 1U << CVD_OP_ADD | 1U << CVD_OP_SCALE | 1U << CVD_OP_IDENTITY)

cvd_pattern cvd_offer_map_chain;

/* It takes a single layer too. */
const char *cvd_map_chain_refusal(const cvd_step *step);

/* The loops of one link. All links count their items alike: by channel, and then by pixel. */
cvd_coalesced cvd_link_loops(const cvd_step *step, int link);

cvd_status cvd_map_chain_bind(cvd_map_chain *out, const cvd_step *step, const cvd_binding *binding,
                              cvd_error *err);
