#include "cli/models/quantise.h"

#include "formats/scales/scales_file.h"
#include "graph/open_axes.h"
#include "graph/passes/quantise.h"
#include "graph/passes/simulate.h"

#include <stdlib.h>
#include <string.h>

/* What a size that a request chooses needs in order to be quantised as the first shape was. */
typedef struct {
    cvd_quant_type type;
    bool quantises;
    char scales[]; /* the file's text, or empty */
} recipe;

static cvd_status follow_recipe(const void *context, cvd_graph *graph, cvd_error *err)
{
    const recipe *how = context;
    if (*how->scales) {
        cvd_scales *scales;
        CVD_TRY(cvd_scales_parse(&scales, how->scales, NULL, graph, err));
        const cvd_status status = cvd_graph_simulate(graph, scales, how->type, NULL, err);
        cvd_scales_destroy(scales);
        CVD_TRY(status);
    }
    return how->quantises ? cvd_graph_quantise(graph, how->type, err) : CVD_OK;
}

static cvd_status keep_recipe(const cvd_model *model, const char *path, cvd_quant_type type,
                              bool quantises, cvd_error *err)
{
    if (!model->open || model->open->first != model)
        return CVD_OK;
    cvd_text text = {0};
    cvd_status status = path ? cvd_scales_read_text(&text, path, err) : CVD_OK;
    recipe *how = status == CVD_OK ? calloc(1, sizeof *how + text.length + 1) : NULL;
    if (how) {
        how->type = type;
        how->quantises = quantises;
        memcpy(how->scales, text.data ? text.data : "", text.length);
        model->open->finish = follow_recipe;
        model->open->finish_context = how;
    } else if (status == CVD_OK) {
        status = cvd_graph_out_of_memory(err);
    }
    cvd_text_free(&text);
    return status;
}

static cvd_status apply_scales(cvd_graph *graph, const char *option, const char *path,
                               cvd_quant_type type, cvd_error *err)
{
    if (cvd_graph_has_quantisers(graph))
        return cvd_fail(err, CVD_EINVAL,
                        "it is already quantised, with scales of its own; leave out --scales and "
                        "--simulate");
    if (!path)
        return cvd_fail(err, CVD_EINVAL,
                        "%s %s needs --scales FILE; `convd calibrate MODEL FOLDER` writes one",
                        option, cvd_quant_type_name(type));
    cvd_scales *scales;
    CVD_TRY(cvd_scales_read(&scales, path, graph, err));
    const cvd_status status = cvd_graph_simulate(graph, scales, type, NULL, err);
    cvd_scales_destroy(scales);
    return status;
}

static cvd_status simulate(cvd_graph *graph, const char *path, cvd_quant_type type, cvd_error *err)
{
    CVD_TRY(apply_scales(graph, "--simulate", path, type, err));
    if (cvd_graph_has_quantisers(graph))
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "--simulate %s would round nothing: %.300s keeps every convolution in fp16",
                    cvd_quant_type_name(type), path);
}

cvd_status cvd_model_quantise(const cvd_model *model, const cvd_model_settings *wanted,
                              cvd_error *err)
{
    const bool quantises = wanted->precision == CVD_INT8 || wanted->precision == CVD_FP8;
    const bool simulates = wanted->simulate != CVD_NO_SIMULATION;
    if (quantises && simulates)
        return cvd_fail(err, CVD_EINVAL, "--simulate works in floating point, not --precision %s",
                        cvd_precision_name((cvd_precision)wanted->precision));
    if (simulates) {
        CVD_TRY(simulate(model->graph, wanted->scales, (cvd_quant_type)wanted->simulate, err));
        return keep_recipe(model, wanted->scales, (cvd_quant_type)wanted->simulate, false, err);
    }
    if (!quantises)
        return wanted->scales ? cvd_fail(err, CVD_EINVAL,
                                         "--scales needs --precision int8 or fp8, or --simulate")
                              : CVD_OK;
    const cvd_quant_type type = cvd_precision_quant_type((cvd_precision)wanted->precision);
    if (wanted->scales || !cvd_graph_has_quantisers(model->graph))
        CVD_TRY(apply_scales(model->graph, "--precision", wanted->scales, type, err));
    CVD_TRY(keep_recipe(model, wanted->scales, type, true, err));
    return cvd_graph_quantise(model->graph, type, err);
}

void cvd_describe_quantised_layers(const cvd_graph *graph, cvd_text *out)
{
    int convs = 0, quantised = 0;
    for (const cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count;
         layer++) {
        convs += layer->operation.op == CVD_OP_CONV;
        quantised += layer->operation.op == CVD_OP_CONV &&
                     cvd_is_quantised(graph->tensors[layer->inputs[0]].quantisation);
    }
    if (quantised)
        cvd_text_printf(out, " (%d of %d convolutions)", quantised, convs);
}
