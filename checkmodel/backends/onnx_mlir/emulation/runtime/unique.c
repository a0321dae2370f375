/* Unique. The compiled code asks for the count, allocates the results, and asks again. */
#define _GNU_SOURCE
#include "elements.h"

/* The input as [outer, count, inner], where the middle axis numbers the slices. */
typedef struct { Elements elements; int64_t outer, count, inner; } Slices;

/* Equal slices: the first of them, how many they are, and where they start among the sorted ones. */
typedef struct { int64_t first, size, start; } Group;

/* A negative axis means that the node has none. */
static Slices slices_of(Tensor *input, int64_t axis) {
    int64_t rank = omTensorGetRank(input), *shape = omTensorGetShape(input);
    Elements elements = elements_of(input, "Unique");
    if (axis >= rank || rank > 6) LACKS("Unique along axis %ld of %ld", axis, rank);
    if (axis < 0) return (Slices){elements, 1, product(shape, rank), 1};
    return (Slices){elements, product(shape, axis), shape[axis], product(shape + axis + 1, rank - axis - 1)};
}

/* Element by element. All NaN count as one value, which comes last. */
static int compare_slices(const Slices *slices, int64_t a, int64_t b) {
    const Elements *elements = &slices->elements;
    for (int64_t row = 0; row < slices->outer * slices->count; row += slices->count)
        for (int64_t column = 0; column < slices->inner; ++column) {
            int64_t left = (row + a) * slices->inner + column, right = (row + b) * slices->inner + column;
            int found = relation(elements, left, right);
            if (found == UNORDERED)
                found = (relation(elements, left, left) != EQUAL) - (relation(elements, right, right) != EQUAL);
            if (found) return found;
        }
    return 0;
}

static int by_value_then_place(const void *a, const void *b, void *slices) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return compare_slices(slices, left, right) ?: RELATION(left, right);
}

static int by_first_place(const void *a, const void *b) {
    return RELATION(((const Group *)a)->first, ((const Group *)b)->first);
}

/* Fills `sorted` and `groups`, and returns how many groups there are. */
static int64_t find_groups(Slices *slices, int64_t *sorted, Group *groups) {
    int64_t count = 0;
    for (int64_t at = 0; at < slices->count; ++at) sorted[at] = at;
    qsort_r(sorted, slices->count, sizeof *sorted, by_value_then_place, slices);
    for (int64_t at = 0; at < slices->count; ++at) {
        if (!at || compare_slices(slices, sorted[at - 1], sorted[at])) groups[count++] = (Group){sorted[at], 0, at};
        ++groups[count - 1].size;
    }
    return count;
}

static void copy_slices(const Slices *slices, const Group *groups, int64_t count, Tensor *values) {
    char *to = room_in(values, slices->outer * count * slices->inner, "Unique");
    int64_t bytes = slices->inner * slices->elements.width;
    for (int64_t row = 0; row < slices->outer * slices->count; row += slices->count)
        for (int64_t at = 0; at < count; ++at, to += bytes)
            memcpy(to, slices->elements.data + (row + groups[at].first) * bytes, bytes);
}

/* Only NULL means that a result is not wanted. To skip an empty tensor too would hide a fault of the compiler. */
static int64_t *optional(Tensor *result, int64_t count) {
    if (result && count && !omTensorGetNumElems(result))
        FAIL("Unique got an empty buffer for an output that the node omits, and onnx-mlir's runtime writes past it");
    return result ? room_in(result, count, "Unique") : NULL;
}

static void unique(Tensor *total, Tensor *values, Tensor *indices, Tensor *inverse, Tensor *counts, Tensor *input,
                   int64_t axis, int64_t is_sorted) {
    Slices slices = slices_of(input, axis);
    int64_t *sorted = allocate(slices.count, sizeof *sorted);
    Group *groups = allocate(slices.count, sizeof *groups);
    int64_t count = *(int64_t *)omTensorGetDataPtr(total) = find_groups(&slices, sorted, groups);
    if (is_sorted && count > 1 && slices.elements.type == FLOAT16) LACKS("sorted Unique for float16");
    if (!is_sorted) qsort(groups, count, sizeof *groups, by_first_place);

    if (values) copy_slices(&slices, groups, count, values);
    int64_t *firsts = optional(indices, count), *sizes = optional(counts, count);
    int64_t *group_of = optional(inverse, slices.count);
    for (int64_t at = 0; at < count; ++at) {
        if (firsts) firsts[at] = groups[at].first;
        if (sizes) sizes[at] = groups[at].size;
        for (int64_t own = 0; group_of && own < groups[at].size; ++own) group_of[sorted[groups[at].start + own]] = at;
    }
    free(sorted), free(groups);
}

REPLACEABLE void omTensorUnique(Tensor *, Tensor *, Tensor *, Tensor *, Tensor *, Tensor *, int64_t, int64_t)
    __attribute__((alias("unique")));

REPLACEABLE void omTensorUniqueCount(Tensor *total, Tensor *input, int64_t axis, int64_t is_sorted) {
    unique(total, NULL, NULL, NULL, NULL, input, axis, is_sorted);
}
