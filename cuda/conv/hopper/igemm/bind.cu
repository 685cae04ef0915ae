/* Makes the tensor maps and packed weights of a Hopper GEMM. */
#include "conv/hopper/igemm/tile.cuh"
#include "conv/hopper/tensor_map.h"

namespace hopper
{

static cvd_status map_sources(igemm_args *args, const cvd_step *step, const cvd_fused_gemm *gemm,
                              const cvd_binding *binding, cvd_error *err)
{
    for (int i = 0; i < gemm->source_count; i++) {
        const cvd_source &source = gemm->sources[i];
        const cvd_value &x = step->values[source.value];
        void *d_x = binding->d_values[source.value];
        if (x.role != CVD_VALUE_INPUT)
            continue;
        if (source.conv.t && args->tiling.slices)
            CVD_TRY(cvd_tensor_map_volumes(&args->x[i], &x.view, d_x, &source.conv,
                                           args->tiling.box_rows, err));
        else if (cvd_conv_is_pointwise(&source.conv) || args->tiling.slices)
            CVD_TRY(cvd_tensor_map_2d(&args->x[i], CVD_MAP_OPERAND, &x.view, d_x,
                                      args->tiling.box_rows, err));
        else
            CVD_TRY(cvd_tensor_map_im2col(&args->x[i], &x.view, d_x, &source.conv,
                                          args->tiling.tile_rows, err));
    }
    return CVD_OK;
}

static cvd_status map_epilogue(igemm_args *args, const cvd_step *step, const cvd_epilogue &epilogue,
                               const cvd_binding *binding, cvd_error *err)
{
    const int rows = args->tiling.tile_rows;
    if (epilogue.residual != CVD_NO_VALUE) {
        void *d_residual = binding->d_values[epilogue.residual];
        args->d_residual = d_residual;
        CVD_TRY(cvd_tensor_map_2d(&args->residual, CVD_MAP_BAND,
                                  &step->values[epilogue.residual].view, d_residual, rows, err));
    }
    if (step->values[epilogue.output].role == CVD_VALUE_INNER)
        return CVD_OK;
    args->d_y = binding->d_values[epilogue.output];
    cvd_view y = step->values[epilogue.output].view;
    y.dims[CVD_C] -= y.dims[CVD_C] % (16 / cvd_dtype_bytes(y.type));
    args->mapped_filters = int(y.dims[CVD_C]);
    return args->mapped_filters
               ? cvd_tensor_map_2d(&args->y, CVD_MAP_BAND, &y, args->d_y, rows, err)
               : CVD_OK;
}

cvd_status bind_gemm(igemm_args *args, const cvd_step *step, const cvd_fused_gemm *gemm,
                     const cvd_igemm_tiling *tiling, const cvd_binding *binding, cvd_error *err)
{
    const cvd_conv &last = gemm->sources[gemm->source_count - 1].conv;
    args->tiling = *tiling;
    args->conv = gemm->sources[0].conv;
    args->epilogue = cvd_epilogue_args_of(&gemm->epilogue);
    args->requant = gemm->requant;
    args->step_bytes = int64_t(cvd_swizzled_rows(args->conv.k)) * CVD_TILE_ROW_BYTES;
    args->side_stride = {last.stride_w, last.stride_h};
    args->pointwise = cvd_conv_is_pointwise(&args->conv);
    args->backwards = binding->depth % 2;

    const bool from_sums = step->values[gemm->sources[0].value].role != CVD_VALUE_INPUT;
    const cvd_packing weights = cvd_pack_fused_gemm(gemm, from_sums);
    const cvd_packing bias = cvd_pack_fused_gemm_bias(gemm);
    const void *d_weights, *d_bias;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &weights, &d_weights, err));
    CVD_TRY(cvd_weight_pool_get(binding->weights, &bias, &d_bias, err));
    args->d_weights = static_cast<const uint8_t *>(d_weights);
    args->d_bias = static_cast<const float *>(d_bias);
    CVD_TRY(map_sources(args, step, gemm, binding, err));
    return map_epilogue(args, step, gemm->epilogue, binding, err);
}

} // namespace hopper
