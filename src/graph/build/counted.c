#include "graph/build/counted.h"

#include "graph/build/internal.h"

cvd_counted cvd_counted_of(cvd_array *x)
{
    if (cvd_array_is_counted(x))
        return x->dynamic->counted;
    cvd_counted counted = {.padded = x};
    for (int axis = 0; x && axis < x->shape.rank; axis++)
        counted.sizes[axis] = cvd_known_size(x->shape.dims[axis]);
    return counted;
}

unsigned cvd_counted_axes(const cvd_counted *x)
{
    unsigned axes = 0;
    for (int axis = 0; x->padded && axis < x->padded->shape.rank; axis++)
        axes |= (unsigned)!cvd_size_is_known(x->sizes[axis]) << axis;
    return axes;
}

static cvd_array *with_record(cvd_builder *b, const cvd_array *x, struct cvd_dynamic record)
{
    struct cvd_dynamic *kept = cvd_builder_alloc(b, 1, sizeof *kept);
    cvd_array *result = cvd_build_clone(b, x);
    if (result) {
        *kept = record;
        result->dynamic = kept;
    }
    return result;
}

cvd_array *cvd_build_counted(cvd_builder *b, cvd_array *padded, const cvd_size *sizes)
{
    cvd_counted x = {.padded = cvd_build_fitted(b, padded, sizes)};
    for (int axis = 0; x.padded && axis < x.padded->shape.rank; axis++)
        x.sizes[axis] = sizes[axis];
    if (!x.padded || !cvd_counted_axes(&x))
        return x.padded;
    if (cvd_array_is_batched(x.padded))
        return cvd_build_fail_batch(b);
    return with_record(b, x.padded, (struct cvd_dynamic){.counted = x});
}

cvd_array *cvd_build_indices_into(cvd_builder *b, cvd_array *x, cvd_size source)
{
    if (!cvd_array_is_counted(x))
        return x;
    const cvd_counted counted = x->dynamic->counted;
    return with_record(b, counted.padded,
                       (struct cvd_dynamic){.counted = counted, .source = source});
}

bool cvd_indices_suit(const cvd_array *x, cvd_size size)
{
    if (!cvd_array_is_counted(x) || x->dynamic->source.most == 0)
        return false;
    return x->dynamic->source.most <= size.least || cvd_same_size(x->dynamic->source, size);
}

const cvd_size *cvd_sizes_in(cvd_builder *b, cvd_array *x)
{
    if (!x || cvd_array_lists_sizes(x))
        return x ? x->dynamic->elements : NULL;
    const int64_t count = cvd_array_count(x);
    if (!cvd_type_is_integer(x->type) || count > CVD_MOST_LISTED_SIZES)
        return cvd_build_fail(b, "sizes must be at most %d integers, and not %s %s",
                              CVD_MOST_LISTED_SIZES, cvd_type_of(x->type)->name,
                              cvd_shape_format(&x->shape).text);
    const cvd_type_facts *type = cvd_type_of(x->type);
    cvd_array *line = cvd_build_reshape(b, x, &(cvd_shape){1, {count}}, CVD_NO_BATCH);
    cvd_size *sizes = cvd_builder_alloc(b, count, sizeof *sizes);
    for (int64_t i = 0; sizes && i < count; i++)
        sizes[i] =
            cvd_size_between(b, cvd_build_slice(b, line, 0, i, 1, 1), type->least, type->most);
    return b->failed ? NULL : sizes;
}

cvd_array *cvd_build_size_list(cvd_builder *b, const cvd_size *elements, const cvd_shape *shape,
                               cvd_type type)
{
    const int count = (int)cvd_shape_elements(shape);
    cvd_array **parts = cvd_builder_alloc(b, count, sizeof(cvd_array *));
    cvd_size *kept = cvd_builder_alloc(b, count, sizeof *kept);
    bool fits = true;
    for (int i = 0; kept && i < count; i++) {
        kept[i] = elements[i];
        parts[i] = cvd_build_unsqueeze(b, cvd_size_array(b, elements[i]), 0);
        fits &=
            kept[i].least >= cvd_type_of(type)->least && kept[i].most <= cvd_type_of(type)->most;
    }
    if (b->failed)
        return NULL;
    cvd_array *list = count > 0 ? cvd_build_concat(b, parts, count, 0) : cvd_build_places(b, 0);
    list = cvd_build_cast(b, cvd_build_reshape(b, list, shape, CVD_NO_BATCH), type);
    if (!list || cvd_array_is_constant(list) || !fits)
        return list;
    return with_record(b, list, (struct cvd_dynamic){.elements = kept});
}

cvd_array *cvd_build_with_capacity(cvd_builder *b, cvd_array *x, int axis, int64_t capacity)
{
    if (!x || capacity == x->shape.dims[axis])
        return x;
    if (capacity < x->shape.dims[axis])
        return cvd_build_slice(b, x, axis, 0, capacity, 1);
    cvd_shape rest = x->shape;
    rest.dims[axis] = capacity - x->shape.dims[axis];
    cvd_array *zeros = cvd_build_expand(b, cvd_build_retype(b, cvd_build_scalar(b, 0), x->type),
                                        &rest, CVD_NO_BATCH);
    return zeros ? cvd_build_concat(b, (cvd_array *[]){x, zeros}, 2, axis) : NULL;
}

cvd_array *cvd_build_fitted(cvd_builder *b, cvd_array *padded, const cvd_size *sizes)
{
    for (int axis = 0; padded && axis < padded->shape.rank; axis++)
        padded = cvd_build_with_capacity(b, padded, axis, sizes[axis].most);
    return padded;
}

cvd_array *cvd_build_places(cvd_builder *b, int64_t count)
{
    return cvd_build_range(b, 0, 1, count, CVD_TYPE_INT64);
}

cvd_array *cvd_build_pick(cvd_builder *b, cvd_array *x, int axis, cvd_array *places)
{
    if (!x || !places)
        return NULL;
    if (cvd_array_count(x) == 0 || cvd_array_count(places) == 0)
        return cvd_build_with_capacity(b, x, axis, cvd_array_count(places));
    cvd_array like = *x;
    like.shape.dims[axis] = cvd_array_count(places);
    places = cvd_build_along(b, cvd_build_on_device(b, places), &like, axis);
    return cvd_build_gather(b, x, cvd_build_broadcast(b, places, &like), axis);
}

cvd_array *cvd_build_in_use(cvd_builder *b, const cvd_counted *x, unsigned axes)
{
    cvd_array *all = NULL;
    axes &= cvd_counted_axes(x);
    for (int axis = 0; axes >> axis; axis++) {
        if (!cvd_axis_in(axes, axis))
            continue;
        cvd_array *places = cvd_build_places(b, x->padded->shape.dims[axis]);
        cvd_array *used = cvd_build_binary(b, CVD_FN_LESS, places, x->sizes[axis].value);
        used = cvd_build_along(b, used, x->padded, axis);
        all = all ? cvd_build_binary(b, CVD_FN_MIN, all, used) : used;
    }
    return axes ? all : cvd_build_retype(b, cvd_build_scalar(b, 1), CVD_TYPE_BOOL);
}

cvd_array *cvd_build_fill_unless(cvd_builder *b, cvd_array *truth, cvd_array *x, cvd_array *fill)
{
    cvd_array *kept = cvd_build_binary(b, CVD_FN_MASK, x, truth);
    if (!kept || !fill)
        return kept;
    cvd_array *untrue = cvd_build_binary(b, CVD_FN_EQUAL, truth, cvd_build_scalar(b, 0));
    fill = cvd_build_binary(b, CVD_FN_MASK, cvd_build_cast(b, fill, x->type), untrue);
    return cvd_build_binary(b, CVD_FN_ADD, kept, fill);
}

cvd_array *cvd_build_fill_padding(cvd_builder *b, const cvd_counted *x, unsigned axes,
                                  cvd_array *fill)
{
    if (!(axes & cvd_counted_axes(x)))
        return x->padded;
    return cvd_build_fill_unless(b, cvd_build_in_use(b, x, axes), x->padded, fill);
}

cvd_array *cvd_build_either(cvd_builder *b, cvd_array *truth, cvd_array *then, cvd_array *otherwise)
{
    const cvd_counted x = cvd_counted_of(then), y = cvd_counted_of(otherwise);
    const cvd_size chosen = cvd_size_between(b, truth, 0, 1);
    cvd_size sizes[CVD_MAX_RANK] = {{0}};
    for (int axis = 0; axis < then->shape.rank; axis++)
        sizes[axis] = cvd_size_select(b, chosen, x.sizes[axis], y.sizes[axis]);
    if (cvd_array_count(then) == 0 || cvd_array_count(otherwise) == 0)
        return cvd_build_counted(b, cvd_array_count(then) ? x.padded : y.padded, sizes);
    cvd_array *both = cvd_build_fill_unless(b, truth, cvd_build_fitted(b, x.padded, sizes),
                                            cvd_build_fitted(b, y.padded, sizes));
    return cvd_build_counted(b, both, sizes);
}

cvd_array *cvd_build_any_output(cvd_builder *b, const char *name, cvd_array *x)
{
    const cvd_counted counted = cvd_counted_of(x);
    const unsigned axes = cvd_counted_axes(&counted);
    if (!axes)
        return cvd_build_output(b, name, x);
    if (axes & (axes - 1))
        return cvd_build_fail(b, "the sizes of several of its axes depend on the data");
    const int axis = __builtin_ctz(axes);
    return cvd_build_counted_output(b, name, counted.padded, axis, counted.sizes[axis].value);
}
