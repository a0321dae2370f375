/* TopK, and the sort inside NonMaxSuppression. The compiled code fills each row of `order` with 0, 1, 2 and so on,
   and these rearrange it. */
#define _GNU_SOURCE
#include "elements.h"

typedef struct { Elements elements; Relation wanted; } Row;

/* Of equal elements the first wins, as ONNX says. It gives NaN no place, so here that neither wins nor loses. */
static int beats(const Row *row, int64_t a, int64_t b) {
    Relation found = relation(&row->elements, a, b);
    return found == row->wanted || (found == EQUAL && a < b);
}

static int compare(const void *a, const void *b, void *row) {
    return beats(row, *(const int64_t *)a, *(const int64_t *)b) ? -1 : 1;
}

static void swap(int64_t *a, int64_t *b) {
    int64_t kept = *a;
    *a = *b, *b = kept;
}

/* In a binary heap that has the weakest on top. */
static void sink(const Row *row, int64_t *heap, int64_t size, int64_t at) {
    for (int64_t weakest = at;; at = weakest) {
        for (int64_t child = 2 * at + 1; child <= 2 * at + 2 && child < size; ++child)
            if (!beats(row, heap[child], heap[weakest])) weakest = child;
        if (weakest == at) return;
        swap(heap + at, heap + weakest);
    }
}

static void move_best_to_front(const Row *row, int64_t *places, int64_t length, int64_t k) {
    for (int64_t at = k / 2; at-- > 0;) sink(row, places, k, at);
    for (int64_t at = k; at < length; ++at)
        if (beats(row, places[at], places[0])) swap(places, places + at), sink(row, places, k, 0);
}

/* ONNX leaves the order open unless `is_sorted`. A native build gives that of a heap, or a sorted row if k is nine
   tenths of it. Any other order would be a false mismatch with such a build. */
static void arrange(Tensor *order, Tensor *input, int64_t axis, int64_t is_ascending, int64_t k, int64_t is_sorted) {
    int64_t rank = omTensorGetRank(input), size = omTensorGetNumElems(input);
    if (axis != rank - 1 || rank > 6) LACKS("sort along axis %ld of %ld", axis, rank);
    int64_t length = omTensorGetShape(input)[axis], *places = room_in(order, size, "a sort");
    int is_whole = k >= length * 9 / 10;
    Row row = {elements_of(input, "sort"), is_ascending ? LESS : GREATER};
    for (int64_t start = 0; k > 0 && start < size; start += length) {
        if (!is_whole) move_best_to_front(&row, places + start, length, k);
        if (is_whole || is_sorted) qsort_r(places + start, is_whole ? length : k, sizeof *places, compare, &row);
        row.elements.data += length * row.elements.width;
    }
}

REPLACEABLE void omTensorSort(Tensor *order, Tensor *input, int64_t axis, int64_t is_ascending) {
    arrange(order, input, axis, is_ascending, INT64_MAX, 1);
}

REPLACEABLE void omTensorTopK(Tensor *order, Tensor *input, int64_t axis, int64_t is_ascending, int64_t k,
                              int64_t is_sorted) {
    arrange(order, input, axis, is_ascending, k, is_sorted);
}
