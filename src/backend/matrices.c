#include "backend/matrices.h"

#include "backend/element.h"
#include "backend/weights.h"

enum { OUTPUT = -1 };

/* The first node of a step, whose nest has `first` loops before the matrices' own. */
typedef struct {
    const cvd_step *step;
    const cvd_loop_nest *nest;
    int first;
} problem;

static problem problem_of(const cvd_step *step, int own_loops)
{
    const cvd_loop_nest *nest = cvd_operation_nest(&step->nodes[0].operation);
    return (problem){step, nest, nest->rank - own_loops};
}

static int image_count(const problem *p)
{
    return p->nest->per_image ? (int)cvd_node_output(p->step, p->step->nodes)->dims[CVD_N] : 1;
}

static cvd_stack stack_of(const problem *p)
{
    cvd_stack stack = {.count = image_count(p) * cvd_nest_count(p->nest, (1U << p->first) - 1)};
    for (int axis = p->first - 1; axis >= 0; axis--)
        if (p->nest->sizes[axis] > 1)
            stack.sizes[stack.rank++] = p->nest->sizes[axis];
    stack.sizes[stack.rank++] = image_count(p);
    return stack;
}

static int64_t elements_of(cvd_stride stride, const cvd_view *view)
{
    return stride.pixels * view->strides[CVD_W] + stride.channels;
}

static cvd_matrices matrices_of(const problem *p, int operand, int row_loop, int column_loop)
{
    static const cvd_view weights = {.type = CVD_F32};
    const cvd_node *node = p->step->nodes;
    const cvd_access *access = operand == OUTPUT ? &p->nest->output : &p->nest->operands[operand];
    const cvd_view *view = operand == OUTPUT ? cvd_node_output(p->step, node)
                           : access->in_weights
                               ? &weights
                               : cvd_node_input(p->step, node, cvd_nest_input(p->nest, operand));
    cvd_matrices m = {.type = view->type,
                      .in_weights = access->in_weights,
                      .rows = p->nest->sizes[p->first + row_loop],
                      .columns = p->nest->sizes[p->first + column_loop],
                      .start = elements_of(access->start, view),
                      .row_stride = elements_of(access->steps[p->first + row_loop], view),
                      .column_stride = elements_of(access->steps[p->first + column_loop], view)};
    int loop = 0;
    for (int axis = p->first - 1; axis >= 0; axis--)
        if (p->nest->sizes[axis] > 1)
            m.strides[loop++] = elements_of(access->steps[axis], view);
    m.strides[loop] = image_count(p) > 1 ? view->strides[CVD_N] : 0;
    return m;
}

cvd_matmul cvd_matmul_describe(const cvd_step *step)
{
    const problem p = problem_of(step, CVD_MATMUL_LOOPS);
    return (cvd_matmul){.stack = stack_of(&p),
                        .x = matrices_of(&p, 0, CVD_ROWS, CVD_INNER),
                        .y = matrices_of(&p, 1, CVD_INNER, CVD_COLUMNS),
                        .out = matrices_of(&p, OUTPUT, CVD_ROWS, CVD_COLUMNS),
                        .activation = step->nodes[0].operation.activation};
}

cvd_attention cvd_attention_describe(const cvd_step *step)
{
    const problem p = problem_of(step, CVD_ATTENTION_LOOPS);
    const cvd_operation *operation = &step->nodes[0].operation;
    cvd_attention a = {.stack = stack_of(&p),
                       .q = matrices_of(&p, CVD_Q, CVD_QUERIES, CVD_DEPTH),
                       .k = matrices_of(&p, CVD_K, CVD_KEYS, CVD_DEPTH),
                       .v = matrices_of(&p, CVD_V, CVD_KEYS, CVD_WIDTH),
                       .out = matrices_of(&p, OUTPUT, CVD_QUERIES, CVD_WIDTH),
                       .addend_count = p.nest->operand_count - CVD_FIRST_ADDEND,
                       .scale = operation->attention.scale,
                       .guarded = operation->attention.guarded,
                       .activation = operation->activation};
    for (int i = 0; i < a.addend_count; i++)
        a.addends[i] = matrices_of(&p, CVD_FIRST_ADDEND + i, CVD_QUERIES, CVD_KEYS);
    return a;
}

typedef struct {
    size_t count;
    cvd_dtype type;
} conversion;

static void convert(void *packed, const float *source, const void *context)
{
    const conversion *to = context;
    for (size_t i = 0; i < to->count; i++)
        cvd_element_put(packed, to->type, i, source[i]);
}

static cvd_status locate(cvd_matrices *m, int operand, const cvd_step *step,
                         const cvd_binding *binding, cvd_dtype constants, cvd_error *err)
{
    const cvd_node *node = step->nodes;
    const cvd_loop_nest *nest = cvd_operation_nest(&node->operation);
    if (!m->in_weights) {
        m->d_data = binding->d_values[node->inputs[cvd_nest_input(nest, operand)]];
        return CVD_OK;
    }
    const conversion to = {(size_t)nest->weight_count, constants};
    const cvd_packing packing =
        cvd_packing_make(node->weights, to.count * cvd_dtype_bytes(constants), convert, &to,
                         "matrices %s", cvd_dtype_name(constants));
    const void *d_packed = NULL;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_packed, err));
    m->d_data = (void *)d_packed;
    m->type = constants;
    return CVD_OK;
}

cvd_status cvd_matmul_locate(cvd_matmul *out, const cvd_step *step, const cvd_binding *binding,
                             cvd_dtype constants, cvd_error *err)
{
    *out = cvd_matmul_describe(step);
    out->out.d_data = binding->d_values[step->nodes[0].output];
    CVD_TRY(locate(&out->x, 0, step, binding, constants, err));
    return locate(&out->y, 1, step, binding, constants, err);
}

cvd_status cvd_attention_locate(cvd_attention *out, const cvd_step *step,
                                const cvd_binding *binding, cvd_dtype constants, cvd_error *err)
{
    *out = cvd_attention_describe(step);
    out->out.d_data = binding->d_values[step->nodes[0].output];
    for (int i = 0; i < out->addend_count; i++)
        CVD_TRY(locate(&out->addends[i], CVD_FIRST_ADDEND + i, step, binding, CVD_F32, err));
    CVD_TRY(locate(&out->q, CVD_Q, step, binding, constants, err));
    CVD_TRY(locate(&out->k, CVD_K, step, binding, constants, err));
    return locate(&out->v, CVD_V, step, binding, constants, err);
}
