#include "formats/layer_list/skipped_blocks.h"

#include "base/arith.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const cvd_layer_list *list;
    cvd_safetensors *file;
    const char **names; /* of the entries, sorted */
    int *last_readers;  /* by entry: the last layer with weights that depends on it, or 0 */
} search;

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool has_weights(const cvd_list_entry *entry)
{
    return entry->shapes.weights.rank > 0;
}

static void prepare(const search *s)
{
    for (int i = s->list->entry_count - 1; i >= 0; i--) {
        const cvd_list_entry *entry = &s->list->entries[i];
        const int reader = (int)cvd_max(s->last_readers[i], has_weights(entry) ? i : 0);
        for (const int *input = entry->inputs; input < entry->inputs + entry->input_count; input++)
            s->last_readers[*input] = (int)cvd_max(s->last_readers[*input], reader);
        s->names[i] = entry->name;
    }
    qsort(s->names, (size_t)s->list->entry_count, sizeof *s->names, by_text);
}

/* The layer's name is STAGE.NUMBER.PART, and `number` points into it. */
static cvd_status check_next_block(const search *s, int layer, const char *number, cvd_error *err)
{
    const cvd_list_entry *entry = &s->list->entries[layer];
    const char *reader = s->list->entries[s->last_readers[layer]].name;
    const int stage_bytes = (int)(number - entry->name);
    if (strncmp(reader, entry->name, (size_t)stage_bytes) == 0)
        return CVD_OK;
    char *part, name[CVD_MAX_NAME_BYTES + 32], tensor[sizeof name + 8];
    const unsigned long next = strtoul(number, &part, 10) + 1;
    snprintf(name, sizeof name, "%.*s%lu%s", stage_bytes, entry->name, next, part);
    if (bsearch(&(const char *){name}, s->names, (size_t)s->list->entry_count, sizeof *s->names,
                by_text))
        return CVD_OK;
    snprintf(tensor, sizeof tensor, "%s.weight", name);
    const cvd_stored_tensor *found;
    cvd_error other_shape;
    if (cvd_safetensors_find(s->file, tensor, &entry->shapes.weights, true, &found, &other_shape) ||
        !found)
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "it is for a deeper network: it has %s, which the layer list skips between %s "
                    "and %s; give this network's own weights, or delete the skipped tensors",
                    tensor, entry->name, reader);
}

static cvd_status check_layers(const search *s, cvd_error *err)
{
    for (int i = s->list->input_count; i < s->list->entry_count; i++) {
        if (!has_weights(&s->list->entries[i]) || s->last_readers[i] == 0)
            continue;
        for (const char *dot = s->list->entries[i].name; (dot = strchr(dot, '.')); dot++) {
            const size_t digits = strspn(dot + 1, "0123456789");
            if (digits > 0 && dot[1 + digits] == '.')
                CVD_TRY(check_next_block(s, i, dot + 1, err));
        }
    }
    return CVD_OK;
}

cvd_status cvd_check_no_skipped_blocks(const cvd_layer_list *list, cvd_safetensors *file,
                                       cvd_error *err)
{
    const size_t count = (size_t)list->entry_count;
    const search s = {list, file, calloc(count, sizeof *s.names),
                      calloc(count, sizeof *s.last_readers)};
    cvd_status status;
    if (s.names && s.last_readers) {
        prepare(&s);
        status = check_layers(&s, err);
    } else {
        status = cvd_fail(err, CVD_ENOMEM, "out of memory for the layers' names");
    }
    free(s.names);
    free(s.last_readers);
    return status;
}
