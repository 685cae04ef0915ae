/* Functions of one or two operands, and with them every copy that rearranges a tensor. */
#include "cpu/ops/lines.h"

/* Blocks of a fixed length, free of aliases, are what the compiler turns into vector code. */
enum { BLOCK = 32 };

static void apply(cvd_function function, const float *restrict xs, const float *restrict ys,
                  float *restrict out)
{
    cvd_apply(function, BLOCK, xs, ys, out);
}

/* A whole block holding `count` elements of a line: the line itself, or else `spare`. */
static const float *as_block(const float *line, int64_t stride, int64_t count, float spare[BLOCK])
{
    if (stride == 1 && count == BLOCK)
        return line;
    for (int64_t i = 0; i < count; i++)
        spare[i] = line[i * stride];
    return spare;
}

static void map_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_loop_args *map = context;
    const int64_t *strides = map->coalesced.outer.strides[0];
    const float *x = map->d_operands[CVD_X], *y = map->d_operands[CVD_Y];
    float spare_x[BLOCK] = {0}, spare_y[BLOCK] = {0}, spare_out[BLOCK] = {0};
    for (int64_t item = first, length = 0; item < end; item += length) {
        const cvd_offsets at = cvd_coalesced_seek(&map->coalesced, item);
        float *line = (float *)map->d_output + at.of[CVD_OUT];
        length = cvd_line_length(&map->coalesced.outer, item, end);
        for (int64_t i = 0; i < length; i += BLOCK) {
            const int64_t count = cvd_min(BLOCK, length - i);
            const bool whole = count == BLOCK && strides[CVD_OUT] == 1;
            apply(
                map->function,
                as_block(x + at.of[CVD_X] + i * strides[CVD_X], strides[CVD_X], count, spare_x),
                y ? as_block(y + at.of[CVD_Y] + i * strides[CVD_Y], strides[CVD_Y], count, spare_y)
                  : spare_y,
                whole ? line + i : spare_out);
            for (int64_t j = 0; !whole && j < count; j++)
                line[(i + j) * strides[CVD_OUT]] = spare_out[j];
        }
        cvd_line_activate(line, length, strides[CVD_OUT], map->activation);
    }
}

typedef struct {
    const cvd_loop_args *map;
    const cvd_kernels *kernels;
} vector_map;

static bool suits_kernel(const cvd_loop_args *map)
{
    const int64_t *strides = map->coalesced.outer.strides[0];
    return cvd_function_has_kernel(map->function.kind) && strides[CVD_X] == 1 &&
           strides[CVD_OUT] == 1 && (strides[CVD_Y] == 0 || strides[CVD_Y] == 1);
}

/* Takes whole lines together, as far as the second loop goes. */
static void map_vectors(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const vector_map *job = context;
    const cvd_loop_args *map = job->map;
    const cvd_loops *loops = &map->coalesced.outer;
    const float *x = map->d_operands[CVD_X], *y = map->d_operands[CVD_Y];
    cvd_map_rows rows = {.function = map->function,
                         .least = cvd_cpu_least(map->activation),
                         .x_pitch = loops->strides[1][CVD_X],
                         .y_pitch = loops->strides[1][CVD_Y],
                         .out_pitch = loops->strides[1][CVD_OUT],
                         .y_repeats = loops->strides[0][CVD_Y] == 0};
    for (int64_t item = first; item < end; item += rows.rows * rows.columns) {
        const cvd_offsets at = cvd_coalesced_seek(&map->coalesced, item);
        rows.columns = cvd_line_length(loops, item, end);
        rows.rows = 1;
        if (loops->count > 1 && rows.columns == loops->sizes[0])
            rows.rows = cvd_min((end - item) / rows.columns,
                                loops->sizes[1] - item / rows.columns % loops->sizes[1]);
        rows.x = x + at.of[CVD_X];
        rows.y = y ? y + at.of[CVD_Y] : NULL;
        rows.out = (float *)map->d_output + at.of[CVD_OUT];
        job->kernels->map(&rows);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_loop_args *map = state;
    if (suits_kernel(map))
        cvd_cpu_loop(stream, map->coalesced.outer.items, 2, map_vectors,
                     &(vector_map){map, cvd_cpu_kernels(stream->device)});
    else
        cvd_cpu_loop(stream, map->coalesced.outer.items, 2, map_items, map);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_map = {
    .name = "map",
    .revision = 2,
    .ops = 1U << CVD_OP_MAP,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_loop_args),
    .bind = cvd_loop_args_bind,
    .run = run,
};
