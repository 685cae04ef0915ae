/* The search starts from the usual layouts of a picture. It then changes some of the open sizes at
 * a time, and keeps each change that takes the graph further. */
#include "formats/onnx/open_sizes.h"

#include "base/arith.h"

#include <inttypes.h>
#include <string.h>

enum { SIDE = 224, VOLUME_SIDE = 64, MOST_CHANNELS = 4, LARGEST_SIDE = 1024, EVERY = -1 };

/* This much work takes a few seconds. The layouts are tried whatever they cost. */
static const int64_t MOST_WORK = INT64_C(1) << 30;

static const int64_t common_sides[] = {224, 256, 640, 512, 384, 320, 128, 64,  32,  28,  48,
                                       96,  112, 160, 192, 227, 240, 299, 416, 448, 513, 1024};

typedef struct {
    int rank; /* for an input that declares none */
    int channels;
    bool channels_last;
} layout;

static const layout layouts[] = {{4, 3, false}, {4, 3, true},  {4, 1, false}, {4, 1, true},
                                 {2, 1, false}, {3, 1, false}, {5, 1, false}};

typedef struct {
    const cvd_onnx_inputs *inputs;
    cvd_size_test *test;
    void *context;
    int64_t work;
    cvd_shape best[CVD_MAX_PORTS], tried[CVD_MAX_PORTS];
    cvd_size_trial trial; /* of the best */
    const layout *layout; /* that the best started from */
} search;

static bool is_open(const cvd_shape *declared, int axis)
{
    return axis > 0 &&
           (declared->rank == CVD_UNKNOWN_RANK || declared->dims[axis] == CVD_OPEN_SIZE);
}

/* 0 if the input has none. A fixed last size counts if it is small, or follows open sides. */
static int channel_axis(const cvd_shape *declared, int rank, const layout *how)
{
    if (rank < 3)
        return 0;
    if (rank == 3 && is_open(declared, 1) && !is_open(declared, 2))
        return 2; /* a sequence of vectors */
    const bool after_sides = rank > 3 && is_open(declared, 1) && is_open(declared, rank - 2);
    if (!is_open(declared, rank - 1) && (declared->dims[rank - 1] <= MOST_CHANNELS || after_sides))
        return rank - 1;
    return how->channels_last && is_open(declared, 1) ? rank - 1 : 1;
}

int cvd_onnx_channel_axis(const cvd_shape *declared, const cvd_shape *sized)
{
    const bool last = sized->rank > 2 && sized->dims[sized->rank - 1] <= MOST_CHANNELS &&
                      sized->dims[1] > MOST_CHANNELS;
    return channel_axis(declared, sized->rank, &(layout){.channels_last = last});
}

/* An input whose sizes are all known is the best guide to the others' sides. */
static int64_t usual_side(const cvd_onnx_inputs *inputs, int rank, int axis)
{
    for (int i = 0; rank > 3 && i < inputs->count; i++)
        if (!inputs->lacks_sizes[i] && inputs->shapes[i].rank == rank)
            return inputs->shapes[i].dims[axis];
    return rank > 4 ? VOLUME_SIDE : SIDE;
}

static void lay_out(const cvd_onnx_inputs *inputs, const layout *how, cvd_shape *shapes)
{
    for (int i = 0; i < inputs->count; i++) {
        const cvd_shape *declared = &inputs->shapes[i];
        shapes[i] =
            declared->rank == CVD_UNKNOWN_RANK ? (cvd_shape){how->rank, {CVD_BATCH}} : *declared;
        const int rank = shapes[i].rank, channels = channel_axis(declared, rank, how);
        for (int axis = 1; axis < rank; axis++)
            if (is_open(declared, axis))
                shapes[i].dims[axis] =
                    axis == channels ? how->channels : usual_side(inputs, rank, axis);
    }
}

/* Tests `tried`, and keeps it if it gets further than the best so far. */
static bool improves(search *s, bool first)
{
    const size_t bytes = (size_t)s->inputs->count * sizeof *s->best;
    bool same = !first;
    for (int i = 0; i < s->inputs->count; i++)
        same &= cvd_shape_equal(&s->tried[i], &s->best[i]);
    if (same)
        return false;
    const cvd_size_trial trial = s->test(s->context, s->tried);
    s->work += trial.work;
    if (!first && !trial.fits && trial.nodes_tried <= s->trial.nodes_tried)
        return false;
    memcpy(s->best, s->tried, bytes);
    s->trial = trial;
    return true;
}

/* Gives the size to one open axis or to EVERY open side, of one input or of EVERY input. */
static bool try_size(search *s, int input, int axis, int64_t size)
{
    if (s->work > MOST_WORK || size < 1)
        return false;
    s->work += s->inputs->count;
    for (int i = 0; i < s->inputs->count; i++) {
        const cvd_shape *declared = &s->inputs->shapes[i];
        cvd_shape *shape = &s->tried[i];
        *shape = s->best[i];
        const int channels = channel_axis(declared, shape->rank, s->layout);
        for (int a = 1; (input == EVERY || input == i) && a < shape->rank; a++)
            if (is_open(declared, a) && (axis == EVERY ? a != channels : a == axis))
                shape->dims[a] = size;
    }
    return improves(s, false);
}

/* Larger changes come first, so that pictures stay square and alike where they can. */
static bool try_everywhere(search *s, int64_t size, bool single_axes)
{
    for (int input = EVERY; input < (s->inputs->count > 1 ? s->inputs->count : 0); input++)
        for (int axis = single_axes ? 1 : EVERY; axis < (single_axes ? CVD_MAX_RANK : 0); axis++)
            if (try_size(s, input, axis, size))
                return true;
    return false;
}

static bool take_step(search *s)
{
    for (size_t i = 0; i < CVD_COUNT(common_sides); i++)
        if (try_everywhere(s, common_sides[i], false))
            return true;
    for (int single_axes = 0; single_axes < 2; single_axes++)
        for (int i = 0; i < s->trial.hint_count; i++)
            if (try_everywhere(s, s->trial.hints[i], single_axes))
                return true;
    for (int single_axes = 0; single_axes < 2; single_axes++)
        for (int64_t size = 1; size <= LARGEST_SIDE; size++)
            if (try_everywhere(s, size, single_axes))
                return true;
    return false;
}

/* Continues the search from the best of the layouts that have this rank. */
static bool search_rank(search *s, int rank)
{
    bool first = true;
    for (size_t i = 0; i < CVD_COUNT(layouts) && !s->trial.fits; i++) {
        if (layouts[i].rank != rank)
            continue;
        lay_out(s->inputs, &layouts[i], s->tried);
        if (improves(s, first))
            s->layout = &layouts[i];
        first = false;
    }
    while (!s->trial.fits && take_step(s))
        continue;
    return s->trial.fits;
}

static bool find_sizes(search *s)
{
    bool any_rank = false;
    for (int i = 0; i < s->inputs->count; i++)
        any_rank |= s->inputs->shapes[i].rank == CVD_UNKNOWN_RANK;
    return search_rank(s, 4) ||
           (any_rank && (search_rank(s, 2) || search_rank(s, 3) || search_rank(s, 5)));
}

bool cvd_onnx_search_sizes(cvd_shape *sizes, const cvd_onnx_inputs *inputs, cvd_size_test *test,
                           void *context)
{
    search s = {.inputs = inputs, .test = test, .context = context, .layout = layouts};
    lay_out(inputs, layouts, s.best);
    const bool found = !test || find_sizes(&s);
    memcpy(sizes, s.best, (size_t)inputs->count * sizeof *sizes);
    return found;
}

/* Appends an option, quoted for a shell. An open size is a question mark. */
static void put_option(cvd_text *out, const char *name, const cvd_shape *shape)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:-";
    const char *quote = name[strspn(name, plain)] ? "'" : "";
    cvd_text_printf(out, " --input-shape %s", quote);
    for (; *name; name++)
        cvd_text_printf(out, *name == '\'' ? "'\"%c\"'" : "%c", *name);
    for (int axis = 1; axis < shape->rank; axis++) {
        cvd_text_printf(out, "%c", axis > 1 ? 'x' : '=');
        if (shape->dims[axis] == CVD_OPEN_SIZE)
            cvd_text_printf(out, "?");
        else
            cvd_text_printf(out, "%" PRId64, shape->dims[axis]);
    }
    cvd_text_printf(out, "%s%s", shape->rank == CVD_UNKNOWN_RANK ? "=?" : "", quote);
}

/* Whether the configuration's sizes for an input start with its first axis. */
static bool has_first_axis(const cvd_triton_config *config, const cvd_triton_tensor *stated,
                           const cvd_shape *declared)
{
    if (config->states_max_batch)
        return config->max_batch == 0;
    return declared->rank == CVD_UNKNOWN_RANK || declared->dims[0] != CVD_BATCH ||
           (stated && stated->file_dims.rank == declared->rank);
}

/* Appends an input in config.pbtxt's syntax. */
static void put_input(cvd_text *out, const cvd_triton_config *config, const char *name,
                      const cvd_shape *declared, const cvd_shape *shape)
{
    const cvd_triton_tensor *stated = cvd_triton_sized_input(config, name);
    const bool reshaped = stated && stated->reshaped;
    const int first = !has_first_axis(config, stated, declared);
    cvd_text_printf(out, " input { name: \"");
    for (; *name; name++)
        cvd_text_printf(out, "%s%c", strchr("\"\\", *name) ? "\\" : "", *name);
    cvd_text_printf(out, "\" %s: [", reshaped ? "reshape { shape" : "dims");
    for (int axis = first; axis < shape->rank; axis++) {
        cvd_text_printf(out, "%s", axis > first ? ", " : "");
        if (shape->dims[axis] == CVD_OPEN_SIZE)
            cvd_text_printf(out, "?");
        else
            cvd_text_printf(out, "%" PRId64, shape->dims[axis]);
    }
    cvd_text_printf(out, "%s]%s }", shape->rank == CVD_UNKNOWN_RANK ? "?" : "",
                    reshaped ? " }" : "");
}

void cvd_onnx_offer_sizes(cvd_text *out, const cvd_onnx_inputs *inputs,
                          const cvd_triton_config *config, cvd_size_test *test, void *context)
{
    cvd_shape sizes[CVD_MAX_PORTS];
    const bool found = cvd_onnx_search_sizes(sizes, inputs, test, context);
    const char *where = config ? " in its " CVD_TRITON_CONFIG_NAME : "";
    if (found)
        cvd_text_printf(out, "the model leaves sizes open; choose them%s, as in:", where);
    else
        cvd_text_printf(out,
                        "the model leaves sizes open, and no common ones fit it; put those that it "
                        "was made for%s%s in:",
                        where, config ? ", as" : "");
    for (int i = 0; i < inputs->count; i++) {
        const cvd_shape *shape = found ? &sizes[i] : &inputs->shapes[i];
        if (inputs->lacks_sizes[i] && config)
            put_input(out, config, inputs->names[i], &inputs->shapes[i], shape);
        else if (inputs->lacks_sizes[i])
            put_option(out, inputs->names[i], shape);
    }
}
