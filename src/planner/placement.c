/* Buffers are sets of tensors, each at a fixed distance in channels from the set's root. A slice
 * joins the set of its input, and a concat merges its inputs' sets with its own wherever they
 * overlap in nothing but those inputs. So a growing concat, as in DenseNet, extends one buffer. */
#include "planner/placement.h"

#include "base/arith.h"
#include "graph/activation.h"
#include "graph/placement.h"

#include <stdlib.h>

/* A GPU moves memory in sectors of this size. In a wide pitch, a narrower tensor would cost each of
 * its readers more than one copy does. */
enum { NARROWEST_BYTES = 32 };

typedef struct {
    int parent, size;
    int64_t distance;   /* of its first channel from its parent's */
    int64_t first, end; /* of a root: the channels that its set spans */
    bool is_port;       /* of a root: the set has a port, whose layout cannot change */
} member;

/* A channel of a set, counted from its root's first. */
typedef struct {
    int root;
    int64_t channel;
} position;

typedef struct {
    const cvd_graph *graph;
    cvd_precision precision;
    member *members; /* by tensor */
    cvd_home *homes;
} placer;

static int64_t channels_of(const placer *p, int tensor)
{
    return p->graph->tensors[tensor].shape.dims[1];
}

static int64_t pixels_of(const placer *p, int tensor)
{
    return cvd_shape_elements(&p->graph->tensors[tensor].shape) / channels_of(p, tensor);
}

static position locate(const placer *p, int tensor)
{
    position at = {tensor, 0};
    for (; p->members[at.root].parent != at.root; at.root = p->members[at.root].parent)
        at.channel += p->members[at.root].distance;
    return at;
}

/* Whether `part` could be the channels of `whole` from `channel` on. Unless it ends freely, it
 * must also end where the next tensor can start. */
static bool fits_in(const placer *p, int part, int whole, int64_t channel, bool ends_freely)
{
    const cvd_view own = cvd_tensor_view(p->graph, part, 1, p->precision);
    const cvd_view other = cvd_tensor_view(p->graph, whole, 1, p->precision);
    const int64_t size = (int64_t)cvd_dtype_bytes(own.type), bytes = own.dims[CVD_C] * size;
    return own.type == other.type && own.scale == other.scale &&
           cvd_view_pixels(&own) == cvd_view_pixels(&other) && bytes >= NARROWEST_BYTES &&
           channel * size % CVD_PITCH_BYTES == 0 && (ends_freely || bytes % CVD_PITCH_BYTES == 0);
}

/* Merges two sets so that these channels are one. False if that would move or widen a port. */
static bool merge(placer *p, position a, position b)
{
    if (p->members[a.root].size < p->members[b.root].size) {
        const position larger = b;
        b = a;
        a = larger;
    }
    member *root = &p->members[a.root], *other = &p->members[b.root];
    const int64_t distance = a.channel - b.channel;
    const int64_t first = cvd_min(root->first, other->first + distance);
    const int64_t end = cvd_max(root->end, other->end + distance);
    if (root == other || (root->is_port && other->is_port) ||
        (root->is_port && end - first != root->end - root->first) ||
        (other->is_port && end - first != other->end - other->first) ||
        (end - first) * pixels_of(p, a.root) > CVD_MAX_ELEMENTS)
        return false;
    other->parent = a.root;
    other->distance = distance;
    root->size += other->size;
    root->first = first;
    root->end = end;
    root->is_port |= other->is_port;
    return true;
}

static void place_slice(placer *p, const cvd_layer *copy)
{
    cvd_loop_nest nest = copy->operation.map.nest;
    const int first = nest.operands[0].start.channels, part = copy->outputs[0];
    nest.operands[0].start.channels = 0;
    if (copy->input_count != 1 || !cvd_operand_follows(&nest, 0, true) ||
        !fits_in(p, part, copy->inputs[0], first, true))
        return;
    position at = locate(p, copy->inputs[0]);
    at.channel += first;
    p->homes[part].leading_inputs = merge(p, at, (position){part, 0});
}

/* How many inputs from `first` on could lie at `channel`, and already follow each other. */
static int run_length(const placer *p, const cvd_layer *concat, int first, int64_t channel,
                      int64_t *channels)
{
    const position start = locate(p, concat->inputs[first]);
    int i = first;
    for (*channels = 0; i < concat->input_count; i++) {
        const int input = concat->inputs[i];
        const position at = locate(p, input);
        if (at.root != start.root || at.channel != start.channel + *channels ||
            !fits_in(p, input, concat->outputs[0], channel + *channels,
                     i == concat->input_count - 1))
            break;
        *channels += channels_of(p, input);
    }
    return i - first;
}

static void place_concat(placer *p, const cvd_layer *concat)
{
    const int whole = concat->outputs[0], count = concat->input_count;
    bool placed[CVD_MAX_LAYER_INPUTS] = {false};
    int64_t channel = 0, channels;
    for (int i = 0; i < count;) {
        const int length = run_length(p, concat, i, channel, &channels);
        if (length == 0) {
            channel += channels_of(p, concat->inputs[i++]);
            continue;
        }
        const position own = locate(p, concat->inputs[i]);
        const member *set = &p->members[own.root];
        position slot = locate(p, whole);
        slot.channel += channel;
        /* Whatever else the run's buffer holds must fall outside the concat. */
        const bool merged = (i == 0 || set->first == own.channel) &&
                            (i + length == count || set->end == own.channel + channels) &&
                            merge(p, slot, own);
        for (const int end = i + length; i < end; i++)
            placed[i] = merged;
        channel += channels;
    }
    cvd_home *home = &p->homes[whole];
    while (home->leading_inputs < count && placed[home->leading_inputs])
        home->leading_inputs++;
    while (home->leading_inputs < count && placed[count - 1 - home->trailing_inputs])
        home->trailing_inputs++;
}

/* Returns whether any buffer is shared. */
static bool place_all(placer *p)
{
    const cvd_graph *graph = p->graph;
    for (int t = 0; t < graph->tensor_count; t++)
        p->members[t] = (member){.parent = t, .size = 1, .end = channels_of(p, t)};
    for (int i = 0; i < graph->input_count; i++)
        p->members[graph->inputs[i].tensor].is_port = true;
    for (int i = 0; i < graph->output_count; i++)
        p->members[graph->outputs[i].tensor].is_port = true;

    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++) {
        const cvd_operation *operation = &l->operation;
        if (operation->activation != CVD_ACTIVATION_NONE)
            continue;
        if (operation->op == CVD_OP_CONCAT && operation->concat.run == 0)
            place_concat(p, l);
        else if (operation->op == CVD_OP_MAP && operation->map.function.kind == CVD_FN_COPY)
            place_slice(p, l);
    }

    bool any = false;
    for (int t = 0; t < graph->tensor_count; t++) {
        const position at = locate(p, t);
        const member *set = &p->members[at.root];
        cvd_home *home = &p->homes[t];
        home->buffer = at.root;
        home->first_channel = (int)(at.channel - set->first);
        home->channels = (int)(set->end - set->first);
        any |= home->shared = set->size > 1;
    }
    return any;
}

cvd_status cvd_graph_place_tensors(cvd_graph *graph, cvd_precision precision, cvd_error *err)
{
    const size_t count = (size_t)graph->tensor_count;
    cvd_placement *placement = calloc(1, sizeof *placement + count * sizeof(cvd_home));
    member *members = calloc(count + 1, sizeof *members);
    const bool has_room = placement && members;
    if (has_room && place_all(&(placer){graph, precision, members, placement->homes})) {
        placement->apart = *graph;
        graph->placement = placement;
    } else {
        free(placement);
    }
    free(members);
    return has_room ? CVD_OK : cvd_graph_out_of_memory(err);
}
