/* packed_matmul: each item is a block of one product. It goes through the inner axis in passes, and
 * packs one panel of y at a time, which the rows of x then stream past. */
#include "cpu/attention/blocks.h"

#include "base/arith.h"

enum { PASS_TERMS = 256, BLOCK_COLUMNS = 256, FEWEST_ROWS = 32 };
enum { PANEL_FLOATS = PASS_TERMS * CVD_MAX_PANEL };

typedef struct {
    const cvd_kernels *kernels;
    cvd_matmul product;
    int64_t row_blocks, column_blocks, slot_floats;
    float *workspace;
} launch;

/* The microkernel writes along the columns. */
static cvd_matmul oriented(cvd_matmul product)
{
    const bool suits = product.out.column_stride == 1 || product.out.columns == 1;
    return suits ? product : cvd_matmul_transposed(&product);
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_matrices out = oriented(cvd_matmul_describe(step)).out;
    return out.column_stride == 1 || out.columns == 1
               ? cvd_cpu_layer_refusal(step, device)
               : "writes rows or columns that are contiguous";
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_kernels *kernels = cvd_cpu_kernels(device);
    const cvd_matmul p = oriented(cvd_matmul_describe(step));
    const int64_t column_blocks = cvd_ceil_div(p.out.columns, BLOCK_COLUMNS);
    const double lines = (double)p.stack.count * p.x.columns;
    const double columns = (double)cvd_round_up(p.out.columns, kernels->lanes);
    cvd_config_list list = {out, 0, CVD_MAX_CONFIGS};
    for (int64_t rows = CVD_CPU_BLOCK_ROWS; rows >= FEWEST_ROWS; rows /= 2) {
        const int64_t row_blocks = cvd_ceil_div(p.out.rows, rows);
        const int64_t copied_rows =
            p.x.column_stride == 1 ? 0 : cvd_ceil_div(p.out.rows, row_blocks);
        const int64_t slot_floats = PANEL_FLOATS + copied_rows * PASS_TERMS;
        const double copies =
            (double)row_blocks * (columns + (double)(copied_rows * column_blocks));
        const double arithmetic_s = lines * (2 * columns * p.out.rows / kernels->flops_per_s +
                                             copies * CVD_CPU_STRIDED_COPY_S);
        cvd_config config = {
            .numbers = {(int)row_blocks},
            .workspace_bytes = (size_t)(slot_floats * device->threads) * sizeof(float),
            .estimate_s = cvd_cpu_estimate_s(device, arithmetic_s, cvd_step_bytes(step),
                                             p.stack.count * row_blocks * column_blocks)};
        cvd_config_print(&config, "blocks=%dx%d", (int)row_blocks, (int)column_blocks);
        cvd_config_rank(&list, &config);
    }
    return list.count;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    const cvd_device *device = binding->stream->device;
    cvd_matmul product;
    CVD_TRY(cvd_matmul_locate(&product, step, binding, CVD_F32, err));
    product = oriented(product);
    *(launch *)state = (launch){.kernels = cvd_cpu_kernels(device),
                                .product = product,
                                .row_blocks = config->numbers[0],
                                .column_blocks = cvd_ceil_div(product.out.columns, BLOCK_COLUMNS),
                                .slot_floats = (int64_t)(config->workspace_bytes / sizeof(float)) /
                                               device->threads,
                                .workspace = binding->d_workspace};
    return CVD_OK;
}

static void multiply_block(const launch *self, int64_t item, float *scratch)
{
    const cvd_matmul *p = &self->product;
    const int64_t left = item % self->column_blocks * BLOCK_COLUMNS,
                  line = item / self->column_blocks;
    const int64_t matrix = line / self->row_blocks, block = line % self->row_blocks;
    const int64_t top = cvd_cpu_share(p->out.rows, self->row_blocks, block);
    const int64_t rows = cvd_cpu_share(p->out.rows, self->row_blocks, block + 1) - top;
    const int64_t right = cvd_min(left + BLOCK_COLUMNS, p->out.columns),
                  width = self->kernels->panel;
    const cvd_cpu_block x = cvd_cpu_block_of(&p->x, &p->stack, matrix);
    const cvd_cpu_block y = cvd_cpu_block_of(&p->y, &p->stack, matrix);
    const cvd_cpu_block out = cvd_cpu_block_of(&p->out, &p->stack, matrix);
    for (int64_t term = 0; term < x.columns; term += PASS_TERMS) {
        const cvd_cpu_block lines = cvd_cpu_block_rows(
            cvd_cpu_block_part(x, top, rows, term, PASS_TERMS), scratch + PANEL_FLOATS);
        const float least =
            term + PASS_TERMS < x.columns ? -INFINITY : cvd_cpu_least(p->activation);
        for (int64_t column = left; column < right; column += width) {
            const cvd_cpu_block panel = cvd_cpu_block_part(y, term, PASS_TERMS, column, width);
            cvd_cpu_block_pack(panel, scratch, cvd_round_up(panel.columns, self->kernels->lanes));
            cvd_cpu_block_multiply(self->kernels, lines, scratch,
                                   cvd_cpu_block_part(out, top, rows, column, width), term > 0,
                                   least);
        }
    }
}

static void multiply_blocks(const void *context, int64_t first, int64_t end, int slot)
{
    const launch *self = context;
    for (int64_t item = first; item < end; item++)
        multiply_block(self, item, self->workspace + slot * self->slot_floats);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const launch *self = state;
    const cvd_matmul *p = &self->product;
    const int64_t blocks = self->row_blocks * self->column_blocks;
    const int64_t floats = ((int64_t)p->out.rows + p->out.columns) * p->x.columns +
                           (int64_t)p->out.rows * p->out.columns;
    cvd_cpu_loop(stream, p->stack.count * blocks, cvd_ceil_div(floats, blocks), multiply_blocks,
                 self);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_packed_matmul = {
    .name = "packed_matmul",
    .revision = 1,
    .ops = 1U << CVD_OP_MATMUL,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(launch),
    .bind = bind,
    .run = run,
};
