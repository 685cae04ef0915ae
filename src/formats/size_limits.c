/* All growing axes are tried at one `side`. An input that is a fraction of another in the first
 * shape, as a mask may be, stays that fraction. */
#include "formats/size_limits.h"

#include "base/arith.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A square of this side has as many pixels as 1920 x 1080 when that is rounded up to any stride. */
enum { PICTURE_SIDE = 1536, LARGEST_STRIDE = 128, MOST_ELEMENTS = 3 * PICTURE_SIDE * PICTURE_SIDE };
enum { MOST_ROWS = 1 << 16, LARGEST_ODD_STRIDE = 64 };

/* A default limit stops short where one row would need more memory than this. Tables that grow with
 * the size, such as attention masks, take time to build, so they count several times over. */
static const int64_t PICTURE_BYTES = INT64_C(2) << 30, SEQUENCE_BYTES = INT64_C(256) << 20;
enum { TABLE_WEIGHT = 8 };

typedef struct {
    cvd_open_axes *open;
    const cvd_graph *first;
    cvd_shape *sizes;  /* of the last trial */
    int64_t row_bytes; /* that it needed */
    cvd_error error;   /* with which it failed */
} probe;

static int64_t weight_count(const cvd_graph *graph)
{
    int64_t count = 0;
    for (int l = 0; l < graph->layer_count; l++)
        count += (int64_t)cvd_layer_weight_count(graph, &graph->layers[l]);
    return count;
}

/* The most elements that are alive at once. It uses up the graph's counts of readers. */
static int64_t peak_elements(cvd_graph *graph)
{
    int64_t alive = 0, peak = 0;
    for (int i = 0; i < graph->input_count; i++)
        alive += cvd_shape_elements(&graph->tensors[graph->inputs[i].tensor].shape);
    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++) {
        for (int i = 0; i < l->output_count; i++)
            alive += cvd_shape_elements(&graph->tensors[l->outputs[i]].shape);
        peak = cvd_max(peak, alive);
        for (int i = 0; i < l->input_count; i++)
            if (--graph->tensors[l->inputs[i]].readers == 0)
                alive -= cvd_shape_elements(&graph->tensors[l->inputs[i]].shape);
    }
    return peak;
}

static void note_outputs(const probe *p, const cvd_graph *graph)
{
    for (int i = 0; i < cvd_served_output_count(p->first); i++) {
        const cvd_port *own = &p->first->outputs[i];
        const int position = own->declared.file_position;
        const cvd_shape *other = &graph->outputs[position].shape;
        for (int axis = 0; axis < own->shape.rank; axis++)
            if (other->dims[axis] != own->shape.dims[axis])
                p->open->output_axes[position] |= 1U << axis;
    }
}

static bool builds(probe *p)
{
    cvd_graph *graph = NULL;
    const bool fits = p->open->import(p->open->source, p->sizes, true, &graph, &p->error) == CVD_OK;
    if (fits) {
        note_outputs(p, graph);
        p->row_bytes =
            (peak_elements(graph) + TABLE_WEIGHT * (weight_count(graph) - weight_count(p->first))) *
            (int64_t)sizeof(float);
    }
    cvd_graph_destroy(graph);
    return fits;
}

static int64_t first_size(const probe *p, int input, int axis)
{
    return cvd_max(p->first->inputs[input].shape.dims[axis], 1);
}

/* The longest that the first shape has on any of these axes, where they grow. */
static int64_t first_side(const probe *p, unsigned axes)
{
    int64_t side = 1;
    for (int i = 0; i < p->first->input_count; i++)
        for (int axis = 0; axis < CVD_MAX_RANK; axis++)
            if (cvd_axis_is_in(axes & p->open->inputs[i].growing, axis))
                side = cvd_max(side, first_size(p, i, axis));
    return side;
}

/* A side of 0 stands for twice the first shape's size on each axis. */
static void set_side(probe *p, unsigned axes, int64_t side)
{
    for (int i = 0; i < p->first->input_count; i++) {
        p->sizes[i] = p->first->inputs[i].shape;
        for (int axis = 0; axis < p->sizes[i].rank; axis++) {
            const int64_t size = first_size(p, i, axis);
            if (cvd_axis_is_in(axes & p->open->inputs[i].growing, axis))
                p->sizes[i].dims[axis] =
                    side ? cvd_max(size * side / first_side(p, 1U << axis), 1) : 2 * size;
        }
    }
}

static bool takes_side(probe *p, int64_t side)
{
    set_side(p, ~0U, side);
    return builds(p);
}

static unsigned growing_axes(const probe *p)
{
    unsigned axes = 0;
    for (int i = 0; i < p->first->input_count; i++)
        axes |= p->open->inputs[i].growing;
    return axes;
}

/* A text reader's file may leave its height open, though only its width can grow. */
static void find_growing_axes(probe *p)
{
    const unsigned all = growing_axes(p);
    set_side(p, all, 0);
    if (!(all & (all - 1)) || builds(p))
        return;
    for (int axis = CVD_MAX_RANK - 1; axis >= 0; axis--) {
        set_side(p, 1U << axis, 0);
        if (!cvd_axis_is_in(all, axis) || !builds(p))
            continue;
        for (int i = 0; i < p->first->input_count; i++)
            p->open->inputs[i].growing &= 1U << axis;
        return;
    }
}

/* Strides are tried from the longest down, since an odd size may fit by luck. */
static int64_t find_multiple(probe *p, int64_t usual)
{
    const int64_t base = cvd_round_up(usual, LARGEST_STRIDE);
    int64_t multiple = LARGEST_STRIDE;
    while (multiple > 1 && takes_side(p, base + multiple / 2))
        multiple /= 2;
    if (multiple < LARGEST_STRIDE)
        return multiple;
    /* Below the usual size, as a table of positions may end there. */
    for (multiple = 1; multiple <= cvd_min(usual / 3, LARGEST_ODD_STRIDE); multiple++)
        if (usual % multiple == 0 && takes_side(p, usual - multiple) &&
            takes_side(p, usual - 2 * multiple))
            return multiple;
    return usual % LARGEST_STRIDE == 0 && takes_side(p, usual + LARGEST_STRIDE) ? LARGEST_STRIDE
                                                                                : usual;
}

/* Of two multiples, the graph takes the first and not the second. Gives the nearest to the second
 * that it takes. */
static int64_t bisect(probe *p, int64_t taken, int64_t refused)
{
    const int64_t multiple = p->open->multiple;
    while (llabs(taken - refused) > multiple) {
        const int64_t middle = (taken + refused) / 2 / multiple * multiple;
        if (takes_side(p, middle))
            taken = middle;
        else
            refused = middle;
    }
    return taken;
}

static int64_t longest_default_side(probe *p, unsigned axes)
{
    int64_t longest = axes == 1 ? MOST_ROWS : MOST_ELEMENTS;
    set_side(p, axes, 1);
    for (int i = 0; i < p->first->input_count; i++) {
        const int count = __builtin_popcount(p->open->inputs[i].growing);
        const double room = MOST_ELEMENTS / (double)cvd_max(cvd_shape_elements(&p->sizes[i]), 1);
        if (count > 0)
            longest = cvd_min(longest, count == 2 && p->sizes[i].rank == 4
                                           ? PICTURE_SIDE
                                           : (int64_t)pow(room, 1.0 / count));
    }
    return longest;
}

/* It doubles, so that no trial costs much more than the largest size that is served. */
static int64_t find_default_side(probe *p, int64_t side)
{
    const unsigned axes = growing_axes(p);
    const int64_t most_bytes = axes & (axes - 1) ? PICTURE_BYTES : SEQUENCE_BYTES;
    int64_t longest = longest_default_side(p, axes);
    longest = axes & (axes - 1) ? cvd_round_up(longest, p->open->multiple)
                                : longest - longest % p->open->multiple;
    while (side < longest) {
        const int64_t next = cvd_min(2 * side, longest);
        if (!takes_side(p, next))
            return bisect(p, side, next);
        if (p->row_bytes > most_bytes)
            break;
        side = next;
    }
    return side;
}

/* Memory is reserved for a stated limit rounded up, so 1080 lines suit a stride of 32. */
static cvd_status take_stated_limits(probe *p, cvd_error *err)
{
    const cvd_open_axes *open = p->open;
    for (int rounded = 0; rounded < 2; rounded++) {
        for (int i = 0; i < p->first->input_count; i++) {
            const cvd_open_input *input = &open->inputs[i];
            for (int axis = 0; axis < input->limit.rank; axis++) {
                const int64_t most = input->limit.dims[axis];
                const bool grows = cvd_axis_is_in(input->growing, axis) && most != CVD_BATCH;
                p->sizes[i].dims[axis] = !rounded ? most
                                         : grows  ? cvd_round_up(most, open->multiple)
                                                  : p->first->inputs[i].shape.dims[axis];
            }
        }
        if (builds(p))
            return CVD_OK;
    }
    *err = p->error;
    cvd_wrap(err, "the model cannot take the sizes of --max-input-shape");
    return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
}

static cvd_status find_limits(probe *p, cvd_error *err)
{
    cvd_open_axes *open = p->open;
    find_growing_axes(p);
    const int64_t first = first_side(p, ~0U);
    open->multiple = growing_axes(p) == 1 ? 1 : find_multiple(p, first);
    const int64_t usual = cvd_round_up(first, open->multiple);
    open->least = takes_side(p, open->multiple) ? open->multiple : bisect(p, usual, open->multiple);
    bool any_stated = false, any_default = false;
    for (int i = 0; i < p->first->input_count; i++) {
        any_stated |= open->inputs[i].limit.rank > 0;
        any_default |= open->inputs[i].growing && open->inputs[i].limit.rank == 0;
    }
    const int64_t side = any_default ? find_default_side(p, usual) : usual;
    set_side(p, side > usual ? ~0U : 0, side);
    if (any_stated)
        CVD_TRY(take_stated_limits(p, err));
    for (int i = 0; i < p->first->input_count; i++)
        open->inputs[i].most_elements =
            cvd_max(cvd_shape_elements(&p->sizes[i]), cvd_shape_elements(&open->inputs[i].limit));
    return CVD_OK;
}

cvd_status cvd_size_limits_find(cvd_open_axes *open, cvd_error *err)
{
    open->largest = cvd_sizes_of(open->first);
    if (!open->largest)
        return cvd_graph_out_of_memory(err);
    probe p = {.open = open, .first = open->first->graph, .sizes = open->largest};
    return find_limits(&p, err);
}
