#include "cli/output.h"

#include "base/arith.h"
#include "graph/open_axes.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

void cvd_put_candidate(cJSON *object, const cvd_candidate *candidate)
{
    cvd_put_text(object, "algorithm", candidate->algorithm->name);
    cvd_put_text(object, "config", candidate->config.text);
}

void cvd_put_job(cJSON *object, const char *key, const cvd_tuning_job *job,
                 const cvd_device *device)
{
    cvd_put_text(object, key, job->name);
    cvd_put_text(object, "device", device->spec);
    cvd_put_text(object, "device_name", device->name);
    cvd_put_text(object, "precision", cvd_precision_name(job->precision));
}

cvd_status cvd_print_json(cJSON *result, cvd_error *err)
{
    char *text = cJSON_PrintUnformatted(result);
    cJSON_Delete(result);
    if (!text)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the results");
    puts(text);
    fflush(stdout);
    cJSON_free(text);
    return CVD_OK;
}

/* Gives the text's width in characters, and writes it unless `to` is NULL. U+0080 to U+009F are
 * escaped too, since terminals obey them as they do the ASCII controls. */
static int write_escaped(FILE *to, const char *text)
{
    int width = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool high_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += high_control;
        const bool escaped = high_control || *at < 0x20 || *at == 0x7f;
        width += escaped ? (int)strlen("\\x00") : (*at & 0xc0) != 0x80;
        if (to)
            fprintf(to, escaped ? "\\x%02x" : "%c", *at);
    }
    return width;
}

void cvd_print_escaped(const char *text)
{
    write_escaped(stdout, text);
}

typedef char number_text[48];

static const char *cell_text(const cJSON *row, const cvd_column *column, number_text room)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    if (!row)
        return column->title;
    if (column->style == CVD_CELL_TEXT)
        return cvd_get_text(row, column->key);
    double value = cvd_get_number(row, column->key);
    if (isnan(value))
        return "-";
    if (column->style != CVD_CELL_BYTES) {
        snprintf(room, sizeof(number_text), column->style == CVD_CELL_FIXED ? "%.*f" : "%.*e",
                 column->decimals, value);
        return room;
    }
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < CVD_COUNT(units); unit++)
        value /= 1024;
    snprintf(room, sizeof(number_text), "%.*f %s", unit > 0, value, units[unit]);
    return room;
}

static int cell_width(const cJSON *row, const cvd_column *column)
{
    number_text room;
    return write_escaped(NULL, cell_text(row, column, room));
}

/* A NULL row gives the titles. Text is set to the left and numbers to the right. */
static void print_line(const cJSON *row, const cvd_column *columns, const int *widths)
{
    int gap = 0;
    for (int i = 0; columns[i].key; i++) {
        number_text room;
        const int spare = widths[i] - cell_width(row, &columns[i]);
        const bool left = columns[i].style == CVD_CELL_TEXT;
        printf("%*s", left ? gap : gap + spare, "");
        cvd_print_escaped(cell_text(row, &columns[i], room));
        gap = 2 + (left ? spare : 0);
    }
    putchar('\n');
}

void cvd_print_table(const cJSON *rows, const cvd_column *columns, void (*after)(const cJSON *row))
{
    const cJSON *first = rows ? rows->child : NULL;
    int widths[CVD_MAX_COLUMNS] = {0};
    for (int i = 0; columns[i].key; i++) {
        assert(i < CVD_MAX_COLUMNS);
        widths[i] = cell_width(NULL, &columns[i]);
        for (const cJSON *row = first; row; row = row->next)
            widths[i] = (int)cvd_max(widths[i], cell_width(row, &columns[i]));
    }
    print_line(NULL, columns, widths);
    for (const cJSON *row = first; row; row = row->next) {
        print_line(row, columns, widths);
        if (after)
            after(row);
    }
}

cvd_status cvd_print_rows(cJSON *rows, bool as_json, const cvd_column *columns, cvd_error *err)
{
    if (as_json || !rows)
        return cvd_print_json(rows, err);
    cvd_print_table(rows, columns, NULL);
    cJSON_Delete(rows);
    return CVD_OK;
}

void cvd_put_size_limit(cJSON *row, const cvd_model *model)
{
    cvd_text limit = {0};
    if (model->open)
        cvd_open_axes_name_limit(model->open, &limit);
    if (limit.data)
        cvd_put_text(row, "max_input_shape", limit.data);
    cvd_text_free(&limit);
}
