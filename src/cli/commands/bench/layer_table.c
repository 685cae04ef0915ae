#include "cli/commands/bench/layer_table.h"

#include "cli/options/parsers.h"
#include "formats/text_file.h"
#include "graph/quantisation/eligibility.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LAYER, C, H, W, K, R, STRIDE, PAD, DILATION, GROUPS, COLUMN_COUNT };
enum { MOST_CELLS = 64, MOST_ROWS = 10000, LARGEST_NUMBER = 1 << 20 };

static const char *const column_names[COLUMN_COUNT] = {
    "layer", "c", "h", "w", "k", "r", "stride", "pad", "dilation", "groups"};

typedef struct {
    const char *items[MOST_CELLS];
    int count;
} cells;

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static cells split(char *line)
{
    cells row = {0};
    while (line && row.count < MOST_CELLS)
        row.items[row.count++] = trim(strsep(&line, "\t"));
    return row;
}

static cvd_status find_columns(int positions[COLUMN_COUNT], const cells *header, cvd_error *err)
{
    for (int column = 0; column < COLUMN_COUNT; column++) {
        int at = 0;
        while (at < header->count && strcasecmp(header->items[at], column_names[column]) != 0)
            at++;
        if (at == header->count)
            return cvd_fail(err, CVD_EINVAL,
                            "the header has no column \"%s\"; it needs layer, c, h, w, k, r, "
                            "stride, pad, dilation and groups, with tabs between them",
                            column_names[column]);
        positions[column] = at;
    }
    return CVD_OK;
}

static cvd_status build_graph(cvd_model *model, const int n[COLUMN_COUNT], cvd_error *err)
{
    const cvd_shape shape = {4, {CVD_BATCH, n[C], n[H], n[W]}};
    const cvd_operation conv = {.op = CVD_OP_CONV,
                                .activation = CVD_ACTIVATION_RELU,
                                .conv = {.window = {.size = {n[R], n[R]},
                                                    .stride = {n[STRIDE], n[STRIDE]},
                                                    .dilation = {n[DILATION], n[DILATION]},
                                                    .pad_before = {n[PAD], n[PAD]},
                                                    .pad_after = {n[PAD], n[PAD]}},
                                         .filters = n[K],
                                         .groups = n[GROUPS]}};
    int input, output;
    CVD_TRY(cvd_graph_create(&model->graph, true, err));
    CVD_TRY(cvd_graph_add_input(model->graph, "input", &shape, &input, err));
    CVD_TRY(cvd_graph_add_layer(model->graph, model->name, &conv, &input, 1, NULL, &output, err));
    return cvd_graph_add_output(model->graph, "output", output, err);
}

static cvd_status add_row(cvd_layer_table *table, const int positions[COLUMN_COUNT],
                          const cells *row, cvd_error *err)
{
    int numbers[COLUMN_COUNT] = {0};
    for (int column = 0; column < COLUMN_COUNT; column++) {
        const char *cell = positions[column] < row->count ? row->items[positions[column]] : "";
        const int least = column == PAD ? 0 : 1;
        if (!*cell)
            return cvd_fail(err, CVD_EINVAL, "column %s is empty", column_names[column]);
        if (column != LAYER &&
            !cvd_read_int(cell, strlen(cell), least, LARGEST_NUMBER, &numbers[column]))
            return cvd_fail(err, CVD_EINVAL, "%s is \"%.40s\", not a whole number from %d to %d",
                            column_names[column], cell, least, LARGEST_NUMBER);
    }
    if (table->count == MOST_ROWS)
        return cvd_fail(err, CVD_EINVAL, "a table has %d rows at most", MOST_ROWS);

    cvd_model *model = calloc(1, sizeof *model);
    table->models[table->count++] = model;
    if (model)
        model->name = strdup(row->items[positions[LAYER]]);
    if (!model || !model->name)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return build_graph(model, numbers, err);
}

static cvd_status read_lines(cvd_layer_table *table, char *text, cvd_error *err)
{
    table->models = calloc(MOST_ROWS, sizeof(cvd_model *));
    if (!table->models)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    int positions[COLUMN_COUNT] = {0};
    bool has_header = false;
    for (int number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        const char first = line[strspn(line, " \t")];
        if (first == '\0' || first == '#')
            continue;
        const cells row = split(line);
        if (has_header ? add_row(table, positions, &row, err) : find_columns(positions, &row, err))
            return cvd_wrap(err, "line %d", number);
        has_header = true;
    }
    return table->count > 0 ? CVD_OK : cvd_fail(err, CVD_EINVAL, "the table has no layers");
}

cvd_status cvd_layer_table_read(cvd_layer_table *out, const char *path, cvd_error *err)
{
    *out = (cvd_layer_table){0};
    cvd_text text = {0};
    cvd_status status = cvd_text_file_read(&text, path, "a table of layers", err);
    if (status == CVD_OK)
        status = read_lines(out, text.data, err);
    cvd_text_free(&text);
    return status == CVD_OK ? CVD_OK : cvd_wrap(err, "%s", path);
}

cvd_status cvd_layer_table_quantise(const cvd_layer_table *table, cvd_quant_type type,
                                    cvd_error *err)
{
    const cvd_quantisation quantisation = {type == CVD_QUANT_FP8 ? CVD_F8 : CVD_U8, 1.0F / 64};
    for (size_t i = 0; i < table->count; i++) {
        cvd_graph *graph = table->models[i]->graph;
        cvd_layer *conv = &graph->layers[0];
        if (cvd_quant_fp16_reason(graph, conv, type))
            continue;
        conv->weight_scales = calloc((size_t)conv->operation.conv.filters, sizeof(float));
        if (!conv->weight_scales)
            return cvd_fail(err, CVD_ENOMEM, "out of host memory");
        for (int k = 0; k < conv->operation.conv.filters; k++)
            conv->weight_scales[k] = 1;
        graph->tensors[conv->inputs[0]].quantisation =
            graph->tensors[conv->outputs[0]].quantisation = quantisation;
    }
    return CVD_OK;
}

void cvd_layer_table_free(cvd_layer_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        cvd_model_destroy(table->models[i]);
    free(table->models);
    *table = (cvd_layer_table){0};
}
