/* convd convert: an ONNX model as a layer list and its safetensors. It opens no device. */
#include "base/file.h"
#include "cli/commands/commands.h"
#include "formats/layer_list/write.h"
#include "formats/onnx/onnx.h"

cvd_exit cvd_command_convert(const cvd_settings *settings, cvd_error *err)
{
    const char *source = settings->operands[0], *target = settings->operands[1];
    const cvd_text_list *shapes = &settings->common.input_shapes;
    if (!cvd_path_has_extension(target, ".json") || !cvd_onnx_is_model(source))
        return cvd_fail_usage(err, "convert takes an ONNX model, and then a path ending in .json");
    const cvd_load_options options = {.labels_path = settings->common.labels,
                                      .preprocessing = settings->common.preprocessing,
                                      .input_shapes = shapes->items,
                                      .input_shape_count = shapes->count};
    cvd_model *model = NULL;
    cvd_status status = cvd_model_load(&model, source, &options, err);
    if (status == CVD_OK && model->next_shape)
        status = cvd_fail(err, CVD_EINVAL,
                          "a layer list has one shape, so give --input-shape once for each input");
    if (status == CVD_OK)
        status = cvd_layer_list_write(model, target, err);
    cvd_model_destroy(model);
    return cvd_exit_for(status);
}
