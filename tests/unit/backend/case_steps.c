#include "backend/cases.h"

#include "base/arith.h"
#include "base/random.h"

static int or_one(int value)
{
    return value ? value : 1;
}

static int add_value(cvd_step *step, const step_case *row, cvd_value_role role,
                     const int64_t dims[CVD_VIEW_RANK])
{
    const int index = step->value_count++;
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int64_t unit = 16 / (int64_t)cvd_dtype_bytes(type), channels = dims[CVD_C];
    int64_t pitch = cvd_round_up(channels, unit);
    if (row->pitch == PITCH_DENSE || (row->pitch == PITCH_STEM && index == 0))
        pitch = channels;
    else if (row->pitch == PITCH_WIDE)
        pitch += unit * (index + 1);
    else if (row->pitch == PITCH_ODD)
        pitch = (channels + 1) | 1;
    step->values[index] = (cvd_value){
        role, cvd_view_make(type, dims[CVD_N], channels, dims[CVD_H], dims[CVD_W], pitch)};
    if (row->pitch == PITCH_WIDE) /* the weakest alignment that a plan may give it */
        step->values[index].view.start_bytes = CVD_PITCH_BYTES;
    return index;
}

static cvd_operation case_operation(const step_case *row)
{
    cvd_operation operation = {.op = row->op,
                               .activation = row->relu ? CVD_ACTIVATION_RELU : CVD_ACTIVATION_NONE,
                               .pool.count_padding = row->count_padding};
    if (row->op == CVD_OP_CONV) {
        operation.conv.filters = row->k;
        operation.conv.groups = or_one(row->groups);
    }
    if (row->op == CVD_OP_CONV || row->op == CVD_OP_MAX_POOL || row->op == CVD_OP_AVG_POOL)
        *cvd_operation_window(&operation) =
            (cvd_window){{or_one(row->size[0]), or_one(row->size[1])},
                         {or_one(row->stride[0]), or_one(row->stride[1])},
                         {or_one(row->dilation[0]), or_one(row->dilation[1])},
                         {row->pad[0], row->pad[1]},
                         {row->pad[2], row->pad[3]}};
    return operation;
}

/* Turns an input's dims into the output's. */
static void transform(const cvd_operation *operation, int64_t dims[CVD_VIEW_RANK])
{
    if (operation->op == CVD_OP_CONV)
        dims[CVD_C] = operation->conv.filters;
    if (operation->op == CVD_OP_FLATTEN)
        dims[CVD_C] *= dims[CVD_H] * dims[CVD_W];
    if (operation->op == CVD_OP_FLATTEN || operation->op == CVD_OP_GLOBAL_AVG_POOL)
        dims[CVD_H] = dims[CVD_W] = 1;
    const cvd_window *window = cvd_operation_window(operation);
    for (int axis = 0; axis < 2 && window; axis++)
        dims[CVD_H + axis] = cvd_window_outputs(window, axis, dims[CVD_H + axis]);
}

/* A node that alone reads the last one's output. */
static void follow(cvd_step *step, const step_case *row, const cvd_operation *operation,
                   bool residual, int64_t dims[CVD_VIEW_RANK])
{
    const int input = step->nodes[step->node_count - 1].output;
    cvd_node *node = &step->nodes[step->node_count++];
    step->values[input].role = CVD_VALUE_INNER;
    *node = (cvd_node){.operation = *operation, .input_count = 1, .inputs = {input}};
    transform(operation, dims);
    if (residual)
        node->inputs[node->input_count++] = add_value(step, row, CVD_VALUE_INPUT, dims);
    node->output = add_value(step, row, CVD_VALUE_OUTPUT, dims);
}

/* Of an image's elements in order, and for a binary function a number per channel. */
static cvd_operation map_of(cvd_function function, const int64_t dims[CVD_VIEW_RANK])
{
    const cvd_access in_order = {.steps = {{.pixels = 1}, {.channels = 1}}};
    cvd_operation map = {.op = CVD_OP_MAP,
                         .map.function = function,
                         .map.nest = {.rank = 2,
                                      .sizes = {(int)(dims[CVD_H] * dims[CVD_W]), (int)dims[CVD_C]},
                                      .per_image = true,
                                      .operand_count = 1,
                                      .operands = {in_order},
                                      .output = in_order}};
    if (cvd_function_is_binary(function.kind))
        map.map.nest.operands[map.map.nest.operand_count++].steps[1].channels = 1;
    return map;
}

static void activate(cvd_step *step, const step_case *row, cvd_function function,
                     int64_t dims[CVD_VIEW_RANK])
{
    const cvd_operation map = map_of(function, dims);
    if (function.kind != CVD_FN_COPY)
        follow(step, row, &map, false, dims);
}

static void add(cvd_step *step, const step_case *row, int64_t dims[CVD_VIEW_RANK])
{
    const cvd_operation sum = case_operation(&(step_case){.op = CVD_OP_ADD, .relu = row->add.relu});
    follow(step, row, &sum, row->add.other == RESIDUAL_OWN, dims);
    cvd_node *node = &step->nodes[step->node_count - 1];
    const int own = node->inputs[0];
    const int other = row->add.other == RESIDUAL_OWN ? node->inputs[1] : step->nodes[0].inputs[0];
    node->input_count = 2;
    node->inputs[row->add.swapped] = own;
    node->inputs[!row->add.swapped] = other;
}

static cvd_operation first_operation(const step_case *row, const int64_t dims[CVD_VIEW_RANK])
{
    if (row->gated)
        return map_of((cvd_function){.kind = CVD_FN_MUL}, dims);
    return case_operation(row->expand.c ? &(step_case){.k = row->in[1], .relu = row->expand.relu}
                                        : row);
}

cvd_step case_step(const step_case *row, cvd_precision precision)
{
    cvd_step step = {.precision = precision, .node_count = 1};
    int64_t dims[CVD_VIEW_RANK] = {row->in[0], row->expand.c ? row->expand.c : row->in[1],
                                   row->in[2], row->in[3]};
    const bool comes_second = row->gated || row->expand.c;
    cvd_node *node = &step.nodes[0];
    node->operation = first_operation(row, dims);
    node->inputs[node->input_count++] = add_value(&step, row, CVD_VALUE_INPUT, dims);
    transform(&node->operation, dims);
    if (row->gated)
        node->inputs[node->input_count++] =
            add_value(&step, row, CVD_VALUE_INPUT, (int64_t[]){dims[CVD_N], dims[CVD_C], 1, 1});
    else if (row->residual == RESIDUAL_OWN && !comes_second)
        node->inputs[node->input_count++] = add_value(&step, row, CVD_VALUE_INPUT, dims);
    else if (row->residual == RESIDUAL_IS_INPUT)
        node->inputs[node->input_count++] = node->inputs[0];
    node->output = add_value(&step, row, CVD_VALUE_OUTPUT, dims);
    if (comes_second) {
        const cvd_operation own = case_operation(row);
        activate(&step, row, row->expand.then, dims);
        follow(&step, row, &own, row->residual == RESIDUAL_OWN, dims);
    }
    activate(&step, row, row->then, dims);
    if (row->add.other != RESIDUAL_NONE)
        add(&step, row, dims);

    if (row->pointwise.k) {
        const cvd_operation conv =
            case_operation(&(step_case){.k = row->pointwise.k, .relu = row->pointwise.relu});
        follow(&step, row, &conv, row->pointwise.residual, dims);
        activate(&step, row, row->pointwise.then, dims);
    }
    if (row->pool[0]) {
        const int size = row->pool[0], stride = row->pool[1], pad = row->pool[2];
        const cvd_operation pool = case_operation(&(step_case){.op = CVD_OP_MAX_POOL,
                                                               .size = {size, size},
                                                               .stride = {stride, stride},
                                                               .pad = {pad, pad, pad, pad}});
        follow(&step, row, &pool, false, dims);
    }
    return step;
}

static int between(uint64_t *random, int least, int most)
{
    return least + (int)cvd_random_below(random, most - least + 1);
}

static bool one_in(uint64_t *random, int count)
{
    return cvd_random_below(random, count) == 0;
}

/* Half of them are multiples of 8, which fast kernels tend to ask for. */
static int random_channels(uint64_t *random, int most)
{
    const int count = between(random, 1, most);
    return one_in(random, 2) ? (int)cvd_round_up(count, 8) : count;
}

static void random_axis(step_case *row, int axis, uint64_t *random)
{
    const bool conv = row->op == CVD_OP_CONV;
    const int size = between(random, 1, 4);
    row->size[axis] = size;
    row->stride[axis] = one_in(random, 2) ? 1 : between(random, 1, 3);
    row->dilation[axis] = conv && one_in(random, 3) ? between(random, 2, 3) : 1;
    row->pad[axis] = between(random, 0, conv ? size : size - 1);
    row->pad[axis + 2] = between(random, 0, conv ? size : size - 1);
    const int span = (size - 1) * row->dilation[axis] + 1;
    const int least = (int)cvd_max(span - row->pad[axis] - row->pad[axis + 2], 1);
    row->in[2 + axis] = least + between(random, 0, 12);
}

/* The kind that networks have, and that fused kernels ask for. */
static void make_chain_common(step_case *row, uint64_t *random)
{
    const int size = one_in(random, 2) ? 3 : 5, stride = between(random, 1, 2);
    for (int axis = 0; axis < 2; axis++) {
        row->size[axis] = size;
        row->stride[axis] = stride;
        row->dilation[axis] = 1;
        row->in[2 + axis] = between(random, size, 24);
    }
    row->groups = row->k = row->in[1] = (int)cvd_round_up(row->k, 8);
    row->expand.c = (int)cvd_round_up(row->expand.c, 8);
    row->pointwise.k = (int)cvd_round_up(row->pointwise.k, 8);
    row->pitch = one_in(random, 2) ? PITCH_ALIGNED : PITCH_WIDE;
}

step_case random_chain(uint64_t seed)
{
    static const cvd_function activations[] = {
        {.kind = CVD_FN_COPY}, {CVD_FN_CLIP, -0.5F, 1}, {CVD_FN_SILU, 1, 0}};
    uint64_t *random = &seed;
    step_case row = {.why = "random chain", .in = {between(random, 1, 3), between(random, 2, 80)}};
    row.groups = row.k = row.in[1];
    random_axis(&row, 0, random);
    random_axis(&row, 1, random);
    row.pitch = (pitch_rule)between(random, PITCH_ALIGNED, PITCH_ODD);
    row.then = activations[between(random, 0, 2)];
    const int sides = between(random, 1, 3);
    row.expand.c = sides & 1 ? random_channels(random, 12) : 0;
    row.expand.then = activations[between(random, 0, 2)];
    row.pointwise.k = sides & 2 ? random_channels(random, 80) : 0;
    row.pointwise.residual = one_in(random, 2);
    row.pointwise.then = activations[between(random, 0, 2)];
    if (one_in(random, 2))
        make_chain_common(&row, random);
    return row;
}

step_case random_case(uint64_t seed)
{
    uint64_t *random = &seed;
    step_case row = {.why = "random"};
    if (one_in(random, 6))
        row.op = one_in(random, 2) ? CVD_OP_MAX_POOL : CVD_OP_AVG_POOL;
    row.in[0] = between(random, 1, 3);
    row.in[1] = random_channels(random, 80);
    random_axis(&row, 0, random);
    random_axis(&row, 1, random);
    row.relu = one_in(random, 2);
    row.count_padding = row.op == CVD_OP_AVG_POOL && one_in(random, 2);
    row.pitch =
        one_in(random, 2) ? PITCH_ALIGNED : (pitch_rule)between(random, PITCH_STEM, PITCH_ODD);
    if (row.op != CVD_OP_CONV)
        return row;

    row.k = random_channels(random, 80);
    row.residual = one_in(random, 2) ? RESIDUAL_OWN : RESIDUAL_NONE;
    if (one_in(random, 8)) {
        row.groups = row.k = row.in[1];
    } else if (one_in(random, 6)) {
        row.groups = between(random, 2, 4);
        row.in[1] = row.groups * random_channels(random, 20);
        row.k = row.groups * random_channels(random, 20);
    }
    return row;
}
