/* convd convert: an ONNX model as a layer list and its safetensors. It opens no device. */
#include "base/file.h"
#include "cli/commands/commands.h"
#include "formats/layer_list/write.h"
#include "formats/onnx/onnx.h"

cvd_exit cvd_command_convert(const cvd_settings *settings, cvd_error *err)
{
    const cvd_text_list *files = &settings->cache.operands,
                        *shapes = &settings->common.input_shapes;
    if (!cvd_path_has_extension(files->items[1], ".json") || !cvd_onnx_is_model(files->items[0])) {
        cvd_error_set(err, CVD_EINVAL,
                      "convert takes an ONNX model, and then a path ending in .json");
        return CVD_EXIT_USAGE;
    }
    const cvd_load_options options = {.labels_path = settings->common.labels,
                                      .preprocessing = settings->common.preprocessing,
                                      .input_shapes = shapes->items,
                                      .input_shape_count = shapes->count};
    cvd_model *model = NULL;
    cvd_status status = cvd_model_load(&model, files->items[0], &options, err);
    if (status == CVD_OK && model->next_shape)
        status = cvd_fail(err, CVD_EINVAL,
                          "a layer list has one shape, so give --input-shape once for each input");
    if (status == CVD_OK)
        status = cvd_layer_list_write(model, files->items[1], err);
    cvd_model_destroy(model);
    return cvd_exit_for(status);
}
