#include "backend/portable/attention.h"

#include "base/arith.h"

cvd_status cvd_matmul_bind(void *args, const cvd_step *step, const cvd_config *config,
                           const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    cvd_matmul_args *bound = args;
    cvd_matmul *p = &bound->product;
    CVD_TRY(cvd_matmul_locate(p, step, binding, CVD_F32, err));
    bound->items = (cvd_items){p->stack.count * p->out.rows * p->out.columns, p->x.columns};
    return CVD_OK;
}

cvd_status cvd_attention_bind(void *args, const cvd_step *step, const cvd_config *config,
                              const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    cvd_attention_args *bound = args;
    cvd_attention *a = &bound->attention;
    CVD_TRY(cvd_attention_locate(a, step, binding, CVD_F32, err));
    bound->parts = (int)cvd_ceil_div(a->v.columns, CVD_ATTENTION_ITEM_WIDTH);
    bound->items = (cvd_items){a->stack.count * a->q.rows * bound->parts,
                               (int64_t)a->k.rows * (a->k.columns + CVD_ATTENTION_ITEM_WIDTH)};
    return CVD_OK;
}
