#include "backend/portable/nest.h"

cvd_status cvd_nest_bind(void *args, const cvd_step *step, const cvd_config *config,
                         const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    cvd_nest_args *a = args;
    CVD_TRY(cvd_loop_args_bind(&a->loops, step, config, binding, err));
    a->items = (cvd_items){a->loops.coalesced.outer.items, (int64_t)cvd_node_terms(step, node)};
    for (int i = 0; i < nest->operand_count; i++)
        a->types[i] = nest->operands[i].in_weights
                          ? CVD_F32
                          : cvd_node_input(step, node, cvd_nest_input(nest, i))->type;
    a->types[CVD_OUT] = cvd_node_output(step, node)->type;
    a->integer = cvd_node_is_integer(step, node);
    return CVD_OK;
}

cvd_status cvd_typed_concat_bind(void *args, const cvd_step *step, const cvd_config *config,
                                 const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    cvd_typed_concat_args *a = args;
    a->items = (cvd_items){cvd_view_elements(cvd_node_output(step, node)), 1};
    a->output_type = cvd_node_output(step, node)->type;
    for (int i = 0; i < node->input_count; i++)
        a->input_types[i] = cvd_node_input(step, node, i)->type;
    return cvd_concat_bind(&a->concat, step, config, binding, err);
}
