/* Ties a product's arguments to its tensors and weights. */
#include "conv/hopper/igemm/tile.cuh"
#include "conv/hopper/tensor_map.h"

namespace hopper
{

static cvd_status map_sources(igemm_args *args, const cvd_step *step, const cvd_fused_gemm *product,
                              const cvd_binding *binding, cvd_error *err)
{
    for (int i = 0; i < product->source_count; i++) {
        const cvd_source &source = product->sources[i];
        const cvd_value &x = step->values[source.value];
        void *d_x = binding->d_values[source.value];
        if (x.role != CVD_VALUE_INPUT)
            continue;
        if (cvd_conv_is_pointwise(&source.conv) || args->tiling.slices)
            CVD_TRY(cvd_map_pixels(&args->x[i], CVD_MAP_OPERAND, &x.view, d_x,
                                   args->tiling.box_rows, err));
        else
            CVD_TRY(cvd_map_windows(&args->x[i], &x.view, d_x, &source.conv, args->tiling.tile_rows,
                                    err));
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
        CVD_TRY(cvd_map_pixels(&args->residual, CVD_MAP_BAND, &step->values[epilogue.residual].view,
                               d_residual, rows, err));
    }
    if (step->values[epilogue.output].role == CVD_VALUE_INNER)
        return CVD_OK;
    args->d_y = binding->d_values[epilogue.output];
    cvd_view y = step->values[epilogue.output].view;
    y.dims[CVD_C] -= y.dims[CVD_C] % (16 / cvd_dtype_bytes(y.type));
    args->mapped_filters = int(y.dims[CVD_C]);
    return args->mapped_filters ? cvd_map_pixels(&args->y, CVD_MAP_BAND, &y, args->d_y, rows, err)
                                : CVD_OK;
}

cvd_status bind_product(igemm_args *args, const cvd_step *step, const cvd_fused_gemm *product,
                        const cvd_igemm_tiling *tiling, const cvd_binding *binding, cvd_error *err)
{
    const cvd_conv &last = product->sources[product->source_count - 1].conv;
    args->tiling = *tiling;
    args->conv = product->sources[0].conv;
    args->epilogue = cvd_epilogue_args_of(&product->epilogue);
    args->requant = product->requant;
    args->step_bytes = int64_t(cvd_swizzled_rows(args->conv.k)) * CVD_TILE_ROW_BYTES;
    args->side_stride = {last.stride_w, last.stride_h};
    args->pointwise = cvd_conv_is_pointwise(&args->conv);
    args->backwards = binding->depth % 2;

    const bool from_sums = step->values[product->sources[0].value].role != CVD_VALUE_INPUT;
    const cvd_packing weights = cvd_pack_fused_gemm(product, from_sums);
    const cvd_packing bias = cvd_pack_fused_gemm_bias(product);
    const void *d_weights, *d_bias;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &weights, &d_weights, err));
    CVD_TRY(cvd_weight_pool_get(binding->weights, &bias, &d_bias, err));
    args->d_weights = static_cast<const uint8_t *>(d_weights);
    args->d_bias = static_cast<const float *>(d_bias);
    CVD_TRY(map_sources(args, step, product, binding, err));
    return map_epilogue(args, step, product->epilogue, binding, err);
}

} // namespace hopper
