/* matmul.h: the loops of matmul and attention. Both end with a fixed list of loops, and those that
 * come before it count the matrices. */
#pragma once

#include "graph/operator.h"

enum { CVD_ROWS, CVD_COLUMNS, CVD_INNER, CVD_MATMUL_LOOPS };

/* The depth is the size of a query and of a key, and the width is that of a value. */
enum { CVD_QUERIES, CVD_KEYS, CVD_DEPTH, CVD_WIDTH, CVD_ATTENTION_LOOPS };

/* Attention's operands. Up to two addends to the scores follow the values. */
enum { CVD_Q, CVD_K, CVD_V, CVD_FIRST_ADDEND };

static inline bool cvd_access_moves(const cvd_access *access, int axis)
{
    return access->steps[axis].pixels || access->steps[axis].channels;
}

/* Whether the nest has the form of a matmul's, which a reduce's may have too. */
bool cvd_nest_is_matmul(const cvd_loop_nest *nest);
