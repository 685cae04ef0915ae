#include "conv/hopper/tensor_map.h"

#include "runtime/driver.h"

extern "C" {
#include "common/epilogue.h"
}

static CUtensorMapDataType map_type(const cvd_view *view, cvd_map_use use)
{
    if (cvd_dtype_is_quantised(view->type))
        return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    if (view->type == CVD_F16)
        return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    if (view->type == CVD_BF16)
        return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    return use == CVD_MAP_OPERAND ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                  : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
}

cvd_status cvd_tensor_map_2d(CUtensorMap *out, cvd_map_use use, const cvd_view *view, void *d_data,
                             int rows, cvd_error *err)
{
    const bool narrow = use == CVD_MAP_BAND && cvd_dtype_is_quantised(view->type);
    const size_t element_bytes = cvd_dtype_bytes(view->type);
    const cuuint64_t dims[] = {
        cuuint64_t(view->dims[CVD_C]),
        cuuint64_t(view->dims[CVD_N] * view->dims[CVD_H] * view->dims[CVD_W])};
    const cuuint64_t stride_bytes[] = {view->strides[CVD_W] * element_bytes};
    const cuuint32_t box[] = {
        cuuint32_t(narrow ? size_t(CVD_QUANT_BAND) : CVD_TILE_ROW_BYTES / element_bytes),
        cuuint32_t(rows)};
    const cuuint32_t steps[] = {1, 1};
    return CVD_DRIVER(err, cuTensorMapEncodeTiled, out, map_type(view, use), 2, d_data, dims,
                      stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      narrow ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

cvd_status cvd_tensor_map_volumes(CUtensorMap *out, const cvd_view *view, void *d_data,
                                  const cvd_conv *conv, int rows, cvd_error *err)
{
    const size_t element_bytes = cvd_dtype_bytes(view->type);
    const cuuint64_t pixels = cuuint64_t(conv->d) * conv->h * conv->w;
    const cuuint64_t dims[] = {cuuint64_t(conv->c), pixels, cuuint64_t(conv->n / conv->o)};
    const cuuint64_t pixel_bytes = view->strides[CVD_W] * element_bytes;
    const cuuint64_t stride_bytes[] = {pixel_bytes, pixels * pixel_bytes};
    const cuuint32_t box[] = {cuuint32_t(CVD_TILE_ROW_BYTES / element_bytes), cuuint32_t(rows), 1};
    const cuuint32_t steps[] = {1, 1, 1};
    return CVD_DRIVER(err, cuTensorMapEncodeTiled, out, map_type(view, CVD_MAP_OPERAND), 3, d_data,
                      dims, stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

cvd_status cvd_tensor_map_im2col(CUtensorMap *out, const cvd_view *view, void *d_data,
                                 const cvd_conv *conv, int rows, cvd_error *err)
{
    const size_t element_bytes = cvd_dtype_bytes(view->type);
    const bool deep = conv->t > 0; /* otherwise the last entry of each list is not read */
    const cuuint64_t dims[] = {cuuint64_t(conv->c), cuuint64_t(conv->w), cuuint64_t(conv->h),
                               cuuint64_t(deep ? conv->d : conv->n),
                               cuuint64_t(deep ? conv->n / conv->o : 1)};
    const cuuint64_t line_bytes = view->strides[CVD_H] * element_bytes;
    const cuuint64_t stride_bytes[] = {view->strides[CVD_W] * element_bytes, line_bytes,
                                       line_bytes * conv->h, line_bytes * conv->h * conv->d};
    /* Where a window's corner may lie, as offsets from the image's own corners; width first. */
    const int lower[] = {-conv->pad_left, -conv->pad_top, -conv->pad_front};
    const int upper[] = {conv->pad_right - (conv->s - 1) * conv->dilation_w,
                         conv->pad_bottom - (conv->r - 1) * conv->dilation_h,
                         conv->pad_back - (conv->t - 1) * conv->dilation_d};
    const cuuint32_t steps[] = {1, cuuint32_t(conv->stride_w), cuuint32_t(conv->stride_h),
                                cuuint32_t(deep ? conv->stride_d : 1), 1};
    return CVD_DRIVER(err, cuTensorMapEncodeIm2col, out, map_type(view, CVD_MAP_OPERAND),
                      deep ? 5 : 4, d_data, dims, stride_bytes, lower, upper,
                      cuuint32_t(CVD_TILE_ROW_BYTES / element_bytes), rows, steps,
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
