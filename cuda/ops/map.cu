/* Functions of one or two operands, and with them every copy that rearranges a tensor. */
#include "ops/loops.cuh"

extern "C" {
#include "ops/loops32.h"
}

namespace
{

struct map_args {
    cvd_loop_args bound;
    cvd_loops32 loops32;
};
using map_call = cvd_kernel_call<map_args>;

/* A strided copy of whole packs, for slices, upsampling and the like.
 * Threads  one per pack.
 * Needs    loops whose offsets fit 32 bits, and a contiguous fastest loop. */
template <class T>
__global__ void cvd_copy_packs(const __grid_constant__ map_args args)
{
    constexpr int N = 16 / sizeof(T);
    const cvd_loop_args &a = args.bound;
    cvd_launch_dependents();
    CVD_FOR_EACH (pack, a.coalesced.outer.items / N) {
        const cvd_offsets at = cvd_loops32_seek(&args.loops32, int(pack) * N);
        const T *d_from = static_cast<const T *>(a.d_operands[CVD_X]) + at.of[CVD_X];
        T *d_to = static_cast<T *>(a.d_output) + at.of[CVD_OUT];
        cvd_grid_dependency_wait();
        *reinterpret_cast<uint4 *>(d_to) = *reinterpret_cast<const uint4 *>(d_from);
    }
}

/* output = function(x, y) over a loop nest, whose strides say what is read and written.
 * Threads  one per N items, in the order of the output's memory. */
template <class T, int N>
__global__ void cvd_map(const __grid_constant__ map_args args)
{
    const cvd_loop_args &a = args.bound;
    cvd_launch_dependents();
    CVD_FOR_EACH (pack, a.coalesced.outer.items / N) {
        const cvd_offsets at = args.loops32.count ? cvd_loops32_seek(&args.loops32, int(pack) * N)
                                                  : cvd_coalesced_seek(&a.coalesced, pack * N);
        cvd_grid_dependency_wait();
        float xs[N], ys[N] = {};
        cvd_load_operand<T>(xs, a, CVD_X, at.of[CVD_X]);
        if (a.d_operands[CVD_Y])
            cvd_load_operand<T>(ys, a, CVD_Y, at.of[CVD_Y]);
        cvd_apply(a.function, N, xs, ys, xs);
        cvd_store<T>(a.d_output, at.of[CVD_OUT], xs, a.activation);
    }
}

bool only_moves_packs(const map_args &args)
{
    const cvd_loop_args &a = args.bound;
    return args.loops32.count && a.function.kind == CVD_FN_COPY &&
           a.activation == CVD_ACTIVATION_NONE && !a.in_weights[CVD_X] &&
           a.coalesced.outer.strides[0][CVD_X] == 1;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const int whole = int(16 / cvd_dtype_bytes(type));
    map_args args;
    CVD_TRY(cvd_loop_args_bind(&args.bound, step, config, binding, err));
    args.loops32 = cvd_loops32_make(&args.bound.coalesced);
    const int width = cvd_loops_vectorise(&args.bound, whole) ? whole : 1;
    const auto kernel = width > 1 && only_moves_packs(args)
                            ? CVD_KERNEL_FOR(cvd_copy_packs, type)
                            : CVD_PACKED_KERNEL_FOR(cvd_map, type, width);
    *static_cast<map_call *>(state) = {args, kernel,
                                       cvd_blocks_for(args.bound.coalesced.outer.items / width)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_map = {
    .name = "map",
    .revision = 2,
    .ops = 1U << CVD_OP_MAP,
    .is_baseline = true,
    .state_bytes = sizeof(map_call),
    .bind = bind,
    .run = map_call::run,
};
