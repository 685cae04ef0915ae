/* LSTM, GRU and RNN as one launch that keeps its weights in registers, in fp32, for every step.
 * Only h moves: each block writes its units' share into the shared memory of its whole cluster. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/formulas.h"
#include "backend/recurrence/recurrence.h"
#include "ops/recurrent/persistent_tiling.h"
}

namespace
{

struct persistent_args {
    cvd_recurrence r;
    cvd_persistent_tiling tiling;
};
using persistent_call = cvd_kernel_call<persistent_args>;

/* Stores to the same place in the shared memory of each of the cluster's blocks. */
CVD_DEVICE void publish(float *to, float value, int blocks)
{
#if __CUDA_ARCH__ >= 900
    for (int rank = 0; blocks > 1 && rank < blocks; rank++)
        asm volatile("{ .reg .b32 remote;\n"
                     "  mapa.shared::cluster.u32 remote, %0, %1;\n"
                     "  st.shared::cluster.f32 [remote], %2; }" ::"r"(cvd_shared_address(to)),
                     "r"(rank), "f"(value)
                     : "memory");
#endif
    if (blocks == 1)
        *to = value;
}

/* The two halves of a barrier for the cluster. An arrival waits for the thread's earlier stores. */
CVD_DEVICE void arrive(int blocks)
{
#if __CUDA_ARCH__ >= 900
    if (blocks > 1)
        asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

CVD_DEVICE void await_all(int blocks)
{
#if __CUDA_ARCH__ >= 900
    if (blocks > 1)
        asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
    if (blocks == 1)
        __syncthreads();
}

CVD_DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + __expf(-x));
}

/* Gives the unit's next h, and updates its c. */
template <int GATES>
CVD_DEVICE float next_h(const float (&x)[GATES], const float (&sums)[GATES], float bias,
                        float limit, float h, float &c)
{
    const auto sum = [&](int gate) { return cvd_clip(x[gate] + sums[gate], -limit, limit); };
    if constexpr (GATES == CVD_LSTM_GATES) {
        c = sigmoid(sum(CVD_LSTM_FORGET)) * c +
            sigmoid(sum(CVD_LSTM_INPUT)) * tanhf(sum(CVD_LSTM_CELL));
        return sigmoid(sum(CVD_LSTM_OUTPUT)) * tanhf(c);
    } else if constexpr (GATES == CVD_GRU_GATES) {
        const float past = sigmoid(sum(CVD_GRU_RESET)) * (sums[CVD_GRU_HIDDEN] + bias);
        const float news = tanhf(cvd_clip(x[CVD_GRU_HIDDEN] + past, -limit, limit));
        return news + sigmoid(sum(CVD_GRU_UPDATE)) * (h - news);
    } else {
        return tanhf(sum(0));
    }
}

/* Gives every lane of a team its unit's products with one sequence's h, in a fixed order. */
template <int GATES, int DEPTH>
CVD_DEVICE void multiply(float (&sums)[GATES], const float (&weights)[GATES][DEPTH], const float *h,
                         int lane)
{
#pragma unroll
    for (int i = 0; i < DEPTH; i += 4) {
        const float4 four = *reinterpret_cast<const float4 *>(h + cvd_persistent_column(lane, i));
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            const float *w = weights[gate] + i;
            const float so_far = fmaf(w[0], four.x, i ? sums[gate] : 0);
            sums[gate] = fmaf(w[3], four.w, fmaf(w[2], four.z, fmaf(w[1], four.y, so_far)));
        }
    }
#pragma unroll
    for (int distance = 1; distance < CVD_UNIT_LANES; distance *= 2)
#pragma unroll
        for (int gate = 0; gate < GATES; gate++)
            sums[gate] += __shfl_xor_sync(~0U, sums[gate], distance);
}

/* What one unit of one sequence reads at a step. It is converted only when it is used, so that the
 * loads have a whole step to arrive. */
template <class T, int GATES>
struct step_input {
    T gates[GATES], used;

    CVD_DEVICE void load(const cvd_recurrence &r, int64_t pixel, int direction, int unit)
    {
        const T *d_gates = static_cast<const T *>(r.gates.d_data) + unit;
#pragma unroll
        for (int gate = 0; gate < GATES; gate++)
            gates[gate] = d_gates[cvd_recurrence_gate_at(&r, pixel, direction, gate)];
        if (r.used.d_data)
            used = static_cast<const T *>(r.used.d_data)[pixel * r.used.pitch];
    }
};

/* Threads  as persistent_tiling.h says. Lane i of a unit's team holds sequence i's state.
 * Needs    sigmoid and tanh, and a GRU with linear_before_reset. */
template <class T, int GATES, int DEPTH>
__global__
__launch_bounds__(CVD_MOST_UNITS(DEPTH) * CVD_UNIT_LANES,
                  1) void cvd_persistent_recurrent(const __grid_constant__ persistent_args a)
{
    constexpr int COLUMNS = DEPTH * CVD_UNIT_LANES;
    /* One h is read while the next is written. The padding spreads the sequences over banks. */
    __shared__ __align__(16) float states[2][CVD_UNIT_LANES][COLUMNS + 4];
    const cvd_recurrence &r = a.r;
    const int blocks = a.tiling.blocks, hidden = r.cell.hidden, cluster = blockIdx.x / blocks;
    const int direction = cluster / a.tiling.groups, lane = threadIdx.x % CVD_UNIT_LANES;
    const int unit = blockIdx.x % blocks * a.tiling.units + threadIdx.x / CVD_UNIT_LANES;
    const int first = cluster % a.tiling.groups * a.tiling.rows, sequence = first + lane;
    const int rows = min(a.tiling.rows, int(r.sequences) - first);
    const bool holds_state = lane < rows && unit < hidden;

    float weights[GATES][DEPTH], bias = 0;
    const float *d_matrices = r.d_weights + cvd_cell_matrices_at(&r.cell, direction);
#pragma unroll
    for (int gate = 0; gate < GATES; gate++) {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            const int column = cvd_persistent_column(lane, i);
            weights[gate][i] = unit < hidden && column < hidden
                                   ? d_matrices[(gate * hidden + unit) * hidden + column]
                                   : 0;
        }
    }
    if (GATES == CVD_GRU_GATES && holds_state)
        bias = r.d_weights[cvd_cell_vectors_at(&r.cell, direction) + unit];

    cvd_grid_dependency_wait();
    for (int i = threadIdx.x; i < rows * COLUMNS; i += blockDim.x) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        states[0][row][column] =
            column < hidden ? cvd_recurrence_first(&r, first + row, direction, 0, column) : 0;
        states[1][row][column] = 0;
    }
    arrive(blocks);
    float h = 0, c = 0;
    step_input<T, GATES> input = {};
    if (holds_state) {
        h = cvd_recurrence_first(&r, sequence, direction, 0, unit);
        c = cvd_recurrence_first(&r, sequence, direction, 1, unit);
        input.load(r, cvd_recurrence_pixel(&r, sequence, direction, 0), direction, unit);
    }
    await_all(blocks);

    for (int turn = 0; turn < r.cell.steps; turn++) {
        float own[GATES] = {}, x[GATES];
        for (int row = 0; row < rows; row++) {
            float sums[GATES];
            multiply(sums, weights, states[turn & 1][row], lane);
#pragma unroll
            for (int gate = 0; gate < GATES; gate++)
                own[gate] = row == lane ? sums[gate] : own[gate];
        }
#pragma unroll
        for (int gate = 0; gate < GATES; gate++)
            x[gate] = float(input.gates[gate]);
        const bool used = !r.used.d_data || float(input.used) != 0;
        if (used)
            h = next_h(x, own, bias, cvd_recurrence_limit(&r), h, c);
        if (holds_state)
            publish(&states[~turn & 1][lane][unit], h, blocks);
        arrive(blocks);
        if (holds_state) { /* after the arrival, which would otherwise wait for global memory */
            const int64_t pixel = cvd_recurrence_pixel(&r, sequence, direction, turn);
            const float result[] = {used ? h : 0};
            cvd_store<T>(r.output.d_data, cvd_recurrence_output_at(&r, pixel, direction) + unit,
                         result, r.activation);
            if (turn + 1 < r.cell.steps)
                input.load(r, cvd_recurrence_pixel(&r, sequence, direction, turn + 1), direction,
                           unit);
        }
        await_all(blocks);
    }
    /* Only now, or the next kernel's blocks would idle on multiprocessors that others could use. */
    cvd_launch_dependents();
    if (holds_state)
        cvd_recurrence_put_last(&r, sequence, direction, unit, h, c);
}

using kernel = void (*)(persistent_args);

template <class T, int GATES>
kernel kernel_of_depth(int depth)
{
    return depth == 8    ? cvd_persistent_recurrent<T, GATES, 8>
           : depth == 16 ? cvd_persistent_recurrent<T, GATES, 16>
                         : cvd_persistent_recurrent<T, GATES, CVD_MOST_DEPTH>;
}

template <class T>
kernel choose_kernel(int gates, int depth)
{
    return gates == CVD_LSTM_GATES  ? kernel_of_depth<T, CVD_LSTM_GATES>(depth)
           : gates == CVD_GRU_GATES ? kernel_of_depth<T, CVD_GRU_GATES>(depth)
                                    : kernel_of_depth<T, CVD_RNN_GATES>(depth);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    persistent_args args = {cvd_recurrence_bind(step, binding),
                            cvd_persistent_tiling_of(step, config)};
    const size_t count = cvd_node_weight_count(step, step->nodes);
    CVD_TRY(cvd_weight_pool_floats(binding->weights, step->nodes[0].weights, count, count,
                                   &args.r.d_weights, err));
    const cvd_persistent_tiling &t = args.tiling;
    *static_cast<persistent_call *>(state) = {
        .args = args,
        .kernel = CVD_KERNEL_FOR(choose_kernel, args.r.type)(args.r.cell.gates, t.depth),
        .grid = unsigned(t.groups * cvd_cell_directions(&args.r.cell) * t.blocks),
        .threads = unsigned(t.units * CVD_UNIT_LANES),
        .cluster = unsigned(t.blocks)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_persistent_recurrent = {
    .name = "persistent_recurrent",
    .revision = 1,
    .ops = 1U << CVD_OP_RECURRENT,
    .refusal = cvd_refusal_on_gpu<cvd_persistent_refusal>,
    .configs = cvd_configs_on_gpu<cvd_persistent_configs>,
    .state_bytes = sizeof(persistent_call),
    .bind = bind,
    .run = persistent_call::run,
};
