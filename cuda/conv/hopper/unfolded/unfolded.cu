/* The first layer of a 3-D network: a copy into the workspace, and the implicit GEMM. */
#include "conv/hopper/igemm/call.cuh"
#include "runtime/algorithms.h"

extern "C" {
#include "conv/hopper/unfolded/tiling.h"
}

namespace
{

struct unfold_args {
    const void *d_x;
    void *d_unfolded;
    cvd_unfolding copy;
};

struct unfolded_call {
    hopper::igemm_call gemm;
    cvd_kernel_call<unfold_args> unfold;
};

/* Moves the taps along the depth and the width into the channels. T has the size of an element.
 * Reads    d_x [volumes][D][H][W][pitch].
 * Writes   d_unfolded [output planes][H][Q][pitch], with zeros for padding and spare channels.
 * Threads  one per 16 bytes of that. */
template <class T>
__global__ void cvd_unfold(const __grid_constant__ unfold_args a)
{
    constexpr int N = 16 / sizeof(T);
    const int packs = a.copy.pitch / N;
    cvd_await_inputs();
    CVD_FOR_EACH (item, int64_t(a.copy.pixels) * packs) {
        int64_t pixel = item;
        const int first = cvd_divmod(&pixel, packs) * N;
        const cvd_unfolded_pixel at = cvd_unfolded_pixel_at(&a.copy, int(pixel));
        T values[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int64_t source = cvd_unfolded_source(&a.copy, at, first + i);
            values[i] = source < 0 ? T(0) : static_cast<const T *>(a.d_x)[source];
        }
        uint4 bits;
        memcpy(&bits, values, sizeof bits);
        static_cast<uint4 *>(a.d_unfolded)[item] = bits;
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<unfolded_call *>(state);
    cvd_unfolded layer;
    cvd_step_unfolded(step, &layer);
    const int x = step->nodes[0].inputs[0];
    call->unfold = {{binding->d_values[x], binding->d_workspace, layer.copy},
                    layer.gemm.input.type == CVD_F32 ? cvd_unfold<uint32_t> : cvd_unfold<uint16_t>,
                    cvd_blocks_for(int64_t(cvd_view_bytes(&layer.flat.values[x].view) / 16))};
    cvd_binding flat = *binding;
    flat.d_values[x] = binding->d_workspace;
    flat.depth = 1; /* so that the GEMM starts on what the copy left in the cache */
    const cvd_igemm_tiling tiling =
        cvd_igemm_make_tiling(&layer.flat, cvd_cuda_gpu(binding->stream->device), config);
    return hopper::bind_igemm(&call->gemm, &layer.flat, &layer.gemm, &tiling, &flat, err);
}

cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    CVD_TRY(static_cast<const unfolded_call *>(state)->unfold.enqueue(stream, err));
    return hopper::run_igemm(state, stream, err);
}

} // namespace

const cvd_algorithm cvd_cuda_hopper_unfolded3d = {
    .name = "hopper_unfolded3d",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV3D,
    .refusal = cvd_refusal_on_gpu<cvd_unfolded_refusal>,
    .configs = cvd_configs_on_gpu<cvd_unfolded_configs>,
    .state_bytes = sizeof(unfolded_call),
    .bind = bind,
    .run = run,
    .weights = hopper::igemm_weights,
};
