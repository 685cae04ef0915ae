/* A depthwise convolution with the 1x1 convolutions around it. See conv/separable/tiling.h. */
#include "conv/separable/group.cuh"
#include "conv/separable/output.cuh"

namespace
{

using namespace separable;
using separable_call = cvd_kernel_call<arguments>;
using separable_kernel = void (*)(arguments);

/* project(depthwise(expand(x))), each with its epilogue. One of the two 1x1s may be missing.
 * Reads    d_x [N][H][W][pitch], d_residual like d_y or null, and weights as cvd_pack_expansion,
 *          cvd_pack_group_taps and cvd_pack_projection.
 * Writes   d_y [N][P][Q][pitch].
 * Threads  a warp per group of channels, in turns. Warps synchronise twice: when the input has
 *          arrived, and when the depthwise results are complete.
 * Needs    fp16, to which the results of each convolution are rounded. An infinite one turns into
 *          NaN in the 7 channels beside it. */
template <int SIZE, int STRIDE>
__global__ void __maxnreg__(CVD_SEPARABLE_REGISTERS(SIZE))
    cvd_separable(const __grid_constant__ arguments a)
{
    extern __shared__ __align__(16) char memory[];
    cvd_launch_dependents();
    const cvd_separable_tiling &tiling = a.tiling;
    const cvd_separable_tile tile =
        cvd_separable_tile_at(&tiling, a.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    const held_pixels<STRIDE> held(tile);
    const int warp = cvd_warp_index();
    char *own = memory + tiling.memory.first_warp + warp * tiling.memory.warp_bytes;
    if (warp < tile.groups)
        fetch_group<SIZE>(own, a, tile.first_group + warp);
    if (tiling.depth)
        prepare_planes(memory, own, tiling, tile, held);
    load_input(memory, a, tile, held);

    const expansion<SIZE> expander = {tiling, a.expand.epilogue.activation, memory, own,
                                      pair_clamp(a.expand.epilogue)};
    const pair_clamp clamp(a.depthwise.epilogue);
#pragma unroll 1
    for (int group = warp; group < tile.groups; group += tiling.warps) {
        const uint32_t channels = cvd_shared_address(memory) + group * CVD_GROUP_BYTES;
        source from = {channels, tiling.memory.pixel_bytes, CVD_PIECE_BYTES};
        if (tiling.depth) {
            expander.expand(held.count);
            from = {cvd_shared_address(own) + tiling.memory.planes, CVD_PIECE_BYTES,
                    tiling.memory.plane_bytes};
        }
        diagonal_filter<SIZE, STRIDE> filter(own);
        __syncwarp(); /* the planes are complete, and the weights' slot is free */
        if (group + tiling.warps < tile.groups)
            fetch_group<SIZE>(own, a, tile.first_group + group + tiling.warps);
        __syncwarp();
        filter.walk(tiling, from, tile.steps, channels + tiling.memory.results,
                    a.depthwise.epilogue.activation, clamp);
        cvd_cp_async_wait<0>();
        __syncwarp(); /* the planes are free, and the next weights have arrived */
    }
    if (!a.project.d_weights)
        store_results(memory, a, tile);
    else
        project_results(memory, a, tile, warp);
}

separable_kernel kernel_for(const cvd_conv &conv)
{
    if (conv.r == 3)
        return conv.stride_h == 1 ? cvd_separable<3, 1> : cvd_separable<3, 2>;
    return conv.stride_h == 1 ? cvd_separable<5, 1> : cvd_separable<5, 2>;
}

cvd_status get_parameters(parameters *out, const cvd_step *step, const cvd_separable_part &part,
                          cvd_packing (*describe)(const cvd_filter *), cvd_weight_pool *pool,
                          cvd_error *err)
{
    if (part.node == CVD_NO_NODE)
        return CVD_OK;
    const cvd_filter filter = cvd_node_filter(step, &step->nodes[part.node]);
    const cvd_packing packing = describe(&filter);
    const void *d_weights;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &d_weights, err));
    out->d_weights = static_cast<const char *>(d_weights);
    out->epilogue = cvd_epilogue_args_of(&part.epilogue);
    return cvd_weight_pool_floats(pool, part.epilogue.bias, filter.k,
                                  cvd_round_up(filter.k, CVD_GROUP_CHANNELS), &out->d_bias, err);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_separable_tiling tiling = cvd_separable_make_tiling(step, config);
    arguments a = {};
    a.d_x = binding->d_values[step->nodes[0].inputs[0]];
    if (tiling.conv.residual_pitch)
        a.d_residual = binding->d_values[tiling.project.epilogue.residual];
    a.d_y = binding->d_values[step->nodes[step->node_count - 1].output];
    a.backwards = binding->depth % 2 != 0;
    a.tiling = tiling;
    cvd_weight_pool *pool = binding->weights;
    CVD_TRY(get_parameters(&a.expand, step, tiling.expand, cvd_pack_expansion, pool, err));
    CVD_TRY(get_parameters(&a.depthwise, step, tiling.depthwise, cvd_pack_group_taps, pool, err));
    CVD_TRY(get_parameters(&a.project, step, tiling.project, cvd_pack_projection, pool, err));

    const separable_kernel kernel = kernel_for(tiling.conv);
    *static_cast<separable_call *>(state) = {a, kernel, unsigned(tiling.blocks),
                                             unsigned(32 * tiling.warps),
                                             unsigned(tiling.memory.total)};
    const cvd_device *device = binding->stream->device;
    return cvd_allow_shared_memory(kernel, cvd_separable_shared_limit(cvd_cuda_gpu(device)), device,
                                   err);
}

} // namespace

extern const cvd_algorithm cvd_cuda_separable = {
    .name = "separable",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .refusal = cvd_refusal_on_gpu<cvd_separable_refusal>,
    .configs = cvd_configs_on_gpu<cvd_separable_configs>,
    .state_bytes = sizeof(separable_call),
    .bind = bind,
    .run = separable_call::run,
};
