#include "formats/labels.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "formats/text_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const char *start;
    size_t length;
} span;

/* Drops white space at both ends, no-break spaces included. */
static span trim(span text)
{
    static const char *const spaces[] = {" ", "\t", "\n", "\f", "\v", "\xc2\xa0"};
    for (size_t before = SIZE_MAX; text.length < before;) {
        before = text.length;
        for (size_t i = 0; i < CVD_COUNT(spaces); i++) {
            const size_t bytes = strlen(spaces[i]);
            if (text.length >= bytes && memcmp(text.start, spaces[i], bytes) == 0)
                text = (span){text.start + bytes, text.length - bytes};
            if (text.length >= bytes && !memcmp(text.start + text.length - bytes, spaces[i], bytes))
                text.length -= bytes;
        }
    }
    return text;
}

static span next_line(const char **cursor)
{
    const span line = {*cursor, strcspn(*cursor, "\n")};
    *cursor += line.length + (line.start[line.length] == '\n');
    return trim(line);
}

/* Where the labels go, and the outputs of which they must suit one, if there are any. */
typedef struct {
    cvd_labels *labels;
    const cvd_graph *graph;
    const cvd_port *outputs;
    int output_count;
    bool keeps_blank_lines; /* each is a class without a name */
} target;

static int64_t classes_of(const target *to, int output)
{
    return to->graph->tensors[to->outputs[output].tensor].shape.dims[1];
}

static cvd_status refuse_count(const target *to, int count, cvd_error *err)
{
    cvd_text classes = {0};
    for (int i = 0; i < to->output_count; i++)
        cvd_text_printf(&classes, "%soutput %s has %" PRId64 " classes", i > 0 ? " and " : "",
                        to->outputs[i].name, classes_of(to, i));
    cvd_error_set(err, CVD_EINVAL, "it has %d label%s, but %s", count, count == 1 ? "" : "s",
                  classes.failed || !classes.data ? "no output has as many classes" : classes.data);
    cvd_text_free(&classes);
    return CVD_EINVAL;
}

static cvd_status reserve_labels(const target *to, int count, cvd_error *err)
{
    bool suits = to->output_count == 0;
    for (int i = 0; i < to->output_count; i++)
        suits |= classes_of(to, i) == count;
    if (!suits)
        return refuse_count(to, count, err);
    to->labels->names = calloc((size_t)count + 1, sizeof *to->labels->names);
    if (!to->labels->names)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the labels");
    to->labels->count = count;
    return CVD_OK;
}

static cvd_status set_label(const target *to, int index, span label, cvd_error *err)
{
    to->labels->names[index] = strndup(label.start, label.length);
    return to->labels->names[index] ? CVD_OK
                                    : cvd_fail(err, CVD_ENOMEM, "out of memory for the labels");
}

static cvd_status parse_lines(const target *to, const char *text, cvd_error *err)
{
    int count = 0;
    for (const char *cursor = text; *cursor;)
        count += next_line(&cursor).length > 0 || to->keeps_blank_lines;
    CVD_TRY(reserve_labels(to, count, err));
    for (int i = 0; i < count;) {
        const span line = next_line(&text);
        if (line.length > 0 || to->keeps_blank_lines)
            CVD_TRY(set_label(to, i++, line, err));
    }
    return CVD_OK;
}

static cvd_status parse_class_index(const target *to, const char *key, int *out, cvd_error *err)
{
    char *end;
    const long index = strtol(key, &end, 10);
    if (!isdigit((unsigned char)key[0]) || *end || index >= to->labels->count)
        return cvd_fail(err, CVD_EINVAL, "key \"%.64s\" is not a class index from 0 to %d", key,
                        to->labels->count - 1);
    if (to->labels->names[index])
        return cvd_fail(err, CVD_EINVAL, "class %ld is given twice", index);
    *out = (int)index;
    return CVD_OK;
}

/* The list of names, or the object from class index to name, that the document holds or is. */
static const cJSON *find_names(const cJSON *document)
{
    const cJSON *names = cvd_json_find(document, "id2label");
    if (!names)
        names = cvd_json_find(document, "label_names");
    if (!names && (cJSON_IsArray(document) || cvd_json_find(document, "0")))
        names = document;
    return names;
}

static cvd_status parse_document(const target *to, const cJSON *document, cvd_error *err)
{
    const cJSON *names = find_names(document);
    if (!names)
        return cvd_fail(err, CVD_EINVAL, "it has neither \"id2label\" nor \"label_names\"");
    if (!cJSON_IsArray(names) && !cJSON_IsObject(names))
        return cvd_json_mismatch(names, "a list or an object of class names", err);
    CVD_TRY(reserve_labels(to, cJSON_GetArraySize(names), err));
    int index = 0;
    for (const cJSON *name = names->child; name; name = name->next, index++) {
        if (name->string)
            CVD_TRY(parse_class_index(to, name->string, &index, err));
        const bool is_pair = cJSON_IsArray(name) && cJSON_GetArraySize(name) == 2; /* id, name */
        const char *text = cJSON_GetStringValue(is_pair ? name->child->next : name);
        if (!text)
            return cvd_json_mismatch(name, "a class name", err);
        CVD_TRY(set_label(to, index, trim((span){text, strlen(text)}), err));
    }
    return CVD_OK;
}

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\n");
}

/* Adds `INDEX: 'name'` to the object, and gives what follows; NULL if that is not there. */
static const char *read_python_item(cJSON *names, const char *at)
{
    char key[16];
    const size_t digits = strspn(at, "0123456789");
    snprintf(key, sizeof key, "%.*s", (int)cvd_min((int64_t)digits, sizeof key - 1), at);
    at = skip_space(at + digits);
    if (digits == 0 || *at != ':')
        return NULL;
    at = skip_space(at + 1);
    const char quote = *at;
    if (quote != '\'' && quote != '"')
        return NULL;
    cvd_text name = {0};
    for (at++; *at && *at != quote && *at != '\n'; at++) {
        at += *at == '\\' && at[1] && strchr("\\'\"", at[1]);
        cvd_text_append(&name, at, 1);
    }
    const bool added = *at == quote && !name.failed &&
                       cJSON_AddStringToObject(names, key, name.data ? name.data : "");
    cvd_text_free(&name);
    return added ? skip_space(at + 1) : NULL;
}

/* As in "{0: 'tench', 1: 'goldfish'}", the form in which ImageNet's names are passed around. */
static bool looks_like_python(const char *text)
{
    text = skip_space(text);
    return *text == '{' && isdigit((unsigned char)*skip_space(text + 1)) && strchr(text, ':');
}

static cvd_status parse_python(const target *to, const char *text, cvd_error *err)
{
    cJSON *names = cJSON_CreateObject();
    const char *at = skip_space(skip_space(text) + 1);
    for (const char *next; *at != '}' && (next = read_python_item(names, at));)
        at = skip_space(next + (*next == ','));
    cvd_status status = CVD_EINVAL;
    if (*at == '}' && !*skip_space(at + 1))
        status = parse_document(to, names, err);
    else
        cvd_error_set(err, status, "expected an item such as 0: 'name', or the last }, at `%.40s`",
                      at);
    cJSON_Delete(names);
    return status;
}

/* A first label such as "[background]" is not JSON. */
static bool looks_like_json(const char *text)
{
    text = skip_space(text);
    return (*text == '{' || *text == '[') && *skip_space(text + 1) == '"';
}

static cvd_status parse_json(const target *to, const char *text, cvd_error *err)
{
    cJSON *document;
    CVD_TRY(cvd_json_parse(&document, text, err));
    const cvd_status status = parse_document(to, document, err);
    cJSON_Delete(document);
    return status;
}

static cvd_status load(const target *to, const char *path, cvd_error *err)
{
    cvd_text text = {0};
    cvd_status status = cvd_text_file_read(&text, path, "labels", err);
    if (status == CVD_OK && looks_like_python(text.data))
        status = parse_python(to, text.data, err);
    else if (status == CVD_OK &&
             (cvd_path_has_extension(path, ".json") || looks_like_json(text.data)))
        status = parse_json(to, text.data, err);
    else if (status == CVD_OK)
        status = parse_lines(to, text.data, err);
    cvd_text_free(&text);
    return status == CVD_OK ? CVD_OK : cvd_wrap(err, "labels %s", path);
}

cvd_status cvd_labels_load(cvd_model *model, const char *path, cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    return load(&(target){&model->labels, graph, graph->outputs, graph->output_count, false}, path,
                err);
}

static bool is_empty(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == 0;
}

/* As in Triton, line N names class N, and the file may have any number of lines. */
static cvd_status load_own(cvd_model *model, int output, const char *path, cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    const target to = {&model->output_labels[output], graph, &graph->outputs[output], 0, true};
    if (to.labels->count > 0)
        return cvd_fail(err, CVD_EINVAL, "output %s is given labels twice", to.outputs->name);
    if (!is_empty(path))
        CVD_TRY(load(&to, path, err));
    if (to.labels->count != classes_of(&to, 0))
        cvd_log_warning("labels %s: it has %d, but output %s has %" PRId64
                        " classes; line N still names class N, from 0",
                        path, to.labels->count, to.outputs->name, classes_of(&to, 0));
    return CVD_OK;
}

cvd_status cvd_labels_load_for_output(cvd_model *model, const char *output, const char *path,
                                      cvd_error *err)
{
    const cvd_graph *graph = model->graph;
    const char *names[CVD_MAX_PORTS];
    for (int i = 0; i < graph->output_count; i++) {
        names[i] = graph->outputs[i].name;
        if (graph->output_count > 1 && strcmp(names[i], output) != 0)
            continue;
        return load_own(model, i, path, err);
    }
    return cvd_fail(err, CVD_EINVAL, "labels %s: no output is named \"%.80s\"; did you mean %s?",
                    path, output, cvd_nearest_word(output, names, (size_t)graph->output_count));
}
