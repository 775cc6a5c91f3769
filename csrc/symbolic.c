/* The pattern of a Cholesky factor. Row i of L is the union of the paths that lead from row i's
 * entries up the elimination tree to i.
 */
#include "lane.h"
#include "longmix.h"

/* The end of the chain of links from j, which is shortened on the way. */
static int32_t last_link(int32_t *link, int32_t j) {
    while (link[j] != j) j = link[j] = link[link[j]];
    return j;
}

static void grow_tree(const lmx_graph *A, int32_t *parent, int32_t *link) {
    for (int32_t i = 0; i < A->n; i++) {
        parent[i] = -1;
        link[i] = i;
        for (int32_t at = A->start[i]; at < A->start[i + 1]; at++) {
            int32_t root = A->index[at] < i ? last_link(link, A->index[at]) : i;
            if (root != i) parent[root] = link[root] = i;
        }
    }
}

/* Each subtree gets a run of places, of which its root has the last. */
static void list_children_first(int32_t n, const int32_t *parent, int32_t *order, int32_t *work) {
    for (int32_t j = 0; j < n; j++) work[j] = 1;
    for (int32_t j = 0; j < n; j++)
        if (parent[j] >= 0) work[parent[j]] += work[j];
    for (int32_t j = n, unused = n; j--;) { /* work[j] turns from its size into its free places */
        int32_t *free_places = parent[j] < 0 ? &unused : work + parent[j], size = work[j];
        order[work[j] = *free_places - 1] = j;
        *free_places -= size;
    }
}

/* Gilbert, Ng and Peyton. A row marks +1 where each of its paths begins, and -1 where it joins the
 * one before and above where all end. The marks in j's subtree then sum to 1 if the row holds j.
 */
int lmx_column_counts(const lmx_graph *A, int64_t *count) {
    int32_t n = A->n, *parent = malloc((4 * (size_t)n + 1) * sizeof *parent);
    if (!parent) return LMX_NO_MEMORY;
    int32_t *link = parent + n, *order = link + n, *previous = order + n;
    grow_tree(A, parent, link);
    list_children_first(n, parent, order, link);
    for (int32_t j = 0; j < n; j++) link[j] = j, previous[j] = -1, count[j] = 0;
    for (int32_t k = 0; k < n; k++) {
        int32_t j = order[k];
        count[j] += previous[j] < 0; /* the diagonal begins a path only in an empty row */
        for (int32_t at = A->start[j]; at < A->start[j + 1]; at++) {
            int32_t i = A->index[at];
            if (i <= j) continue;
            count[j]++;
            if (previous[i] >= 0) count[last_link(link, previous[i])]--;
            previous[i] = j;
        }
        if (parent[j] >= 0) count[link[j] = parent[j]] += count[j] - 1;
    }
    free(parent);
    return LMX_OK;
}

int lmx_symbolic(const lmx_graph *A, int64_t head, const int64_t *start, int32_t *row) {
    int32_t *filled = malloc(((size_t)head + 1) * sizeof *filled);
    if (!filled) return LMX_NO_MEMORY;
    for (int32_t i = 0; i < A->n; i++) {
        if (i < head) row[start[i]] = i, filled[i] = 1;
        for (int32_t at = A->start[i]; at < A->start[i + 1]; at++)
            for (int32_t j = A->index[at]; j < min64(i, head); j = row[start[j] + 1]) {
                if (row[start[j] + filled[j] - 1] == i) break;
                row[start[j] + filled[j]++] = i; /* a column's second row is its parent */
            }
    }
    free(filled);
    return LMX_OK;
}
