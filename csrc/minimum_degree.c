/* An order of elimination that keeps a Cholesky factor sparse: always the node with the fewest
 * neighbours, by the approximate count of Amestoy, Davis and Duff.
 *
 * Eliminating a node joins all its neighbours. The node stays as a clique that lists them, and it
 * absorbs the cliques that it belonged to. So no node's list of nodes and cliques ever grows.
 */
#include <math.h>

#include "lane.h"
#include "longmix.h"
#include "parallel.h"

#define HUB 10 /* times the root of n: a node with more neighbours goes last, unexamined */

typedef enum { NODE, CLIQUE, GONE } kind;

typedef struct {
    kind kind;
    int32_t *list, length;  /* a node's neighbours and cliques, or a clique's nodes */
    int32_t degree;         /* of a node; of a clique, its nodes outside the newest one */
    int32_t before, after;  /* among the nodes of equal degree */
    int32_t met;            /* the last pivot that reached it */
} entry;

typedef struct {
    entry *at;
    int32_t *first; /* for each degree, a node or -1 */
    int32_t least;  /* no degree is lower */
} graph;

static void enqueue(graph *g, int32_t i, int32_t degree) {
    entry *node = g->at + i;
    node->degree = degree, node->before = -1, node->after = g->first[degree];
    if (node->after >= 0) g->at[node->after].before = i;
    g->first[degree] = i;
    if (degree < g->least) g->least = degree;
}

static void dequeue(graph *g, const entry *node) {
    if (node->after >= 0) g->at[node->after].before = node->before;
    *(node->before < 0 ? g->first + node->degree : &g->at[node->before].after) = node->after;
}

static void absorb(entry *clique) {
    free(clique->list);
    clique->kind = GONE;
}

/* Add to `found` the nodes of a list that this pivot has not met. */
static int32_t gather(entry *at, const entry *from, int32_t pivot, int32_t *found, int32_t count) {
    for (int32_t k = 0; k < from->length; k++) {
        entry *node = at + from->list[k];
        if (node->kind == NODE && node->met != pivot)
            node->met = pivot, found[count++] = from->list[k];
    }
    return count;
}

/* Drop from a node's list what the pivot's clique covers; count its neighbours beyond that. */
static int64_t prune(entry *at, entry *node, int32_t pivot) {
    int64_t beyond = 0;
    int32_t kept = 0;
    for (int32_t k = 0; k < node->length; k++) {
        entry *other = at + node->list[k];
        if (node->list[k] == pivot) continue;
        if (other->kind == CLIQUE && !other->degree) absorb(other);
        if (other->kind == GONE || (other->kind == NODE && other->met == pivot)) continue;
        beyond += other->kind == NODE ? 1 : other->degree;
        node->list[kept++] = node->list[k];
    }
    node->list[kept] = pivot; /* in its old place, or that of a clique it absorbed */
    node->length = kept + 1;
    return beyond;
}

static int eliminate(graph *g, int32_t pivot, int32_t remaining) {
    entry *at = g->at, *own = at + pivot;
    int32_t *found = malloc(((size_t)own->degree + 1) * sizeof *found);
    if (!found) return LMX_NO_MEMORY;
    own->met = pivot;
    int32_t count = gather(at, own, pivot, found, 0);
    for (int32_t k = 0; k < own->length; k++) {
        entry *clique = at + own->list[k];
        if (clique->kind == CLIQUE) count = gather(at, clique, pivot, found, count), absorb(clique);
    }
    own->kind = CLIQUE, own->list = found, own->length = count;

    for (int32_t m = 0; m < count; m++)
        for (int32_t k = 0; k < at[found[m]].length; k++) {
            entry *clique = at + at[found[m]].list[k];
            if (clique->kind != CLIQUE || clique == own) continue;
            if (clique->met != pivot) clique->met = pivot, clique->degree = clique->length;
            clique->degree--;
        }
    for (int32_t m = 0; m < count; m++) {
        entry *node = at + found[m];
        int64_t degree = count - 1 + min64(prune(at, node, pivot), node->degree);
        dequeue(g, node);
        enqueue(g, found[m], (int32_t)min64(degree, remaining - 1));
    }
    return LMX_OK;
}

int lmx_minimum_degree(const lmx_graph *A, double dense, int64_t *order) {
    int32_t n = A->n, remaining = n, *lists = malloc(((size_t)A->start[n] + 1) * sizeof *lists);
    graph g = {calloc((size_t)n + 1, sizeof(entry)), malloc(((size_t)n + 1) * sizeof(int32_t)), 0};
    int status = lists && g.at && g.first ? LMX_OK : LMX_NO_MEMORY;
    for (int32_t i = 0; i < n && !status; i++) {
        g.first[i] = -1;
        if (A->start[i + 1] - A->start[i] > HUB * sqrt(n))
            g.at[i].kind = GONE, order[--remaining] = i;
    }
    for (int32_t i = n; i-- && !status;) {
        entry *node = g.at + i;
        node->list = lists + A->start[i], node->met = -1;
        for (int32_t k = A->start[i]; k < A->start[i + 1]; k++)
            if (A->index[k] != i && g.at[A->index[k]].kind == NODE)
                node->list[node->length++] = A->index[k];
        if (node->kind == NODE) enqueue(&g, i, node->length);
    }
    for (int sparse = 1; remaining-- && !status && !lmx_stopped();) {
        while (g.first[g.least] < 0) g.least++;
        int32_t pivot = g.first[g.least];
        *order++ = pivot;
        dequeue(&g, g.at + pivot);
        sparse &= g.least <= dense * remaining;
        if (sparse) status = eliminate(&g, pivot, remaining);
    }
    for (int32_t i = 0; i < n && g.at; i++)
        if (g.at[i].kind == CLIQUE) absorb(g.at + i);
    free(lists), free(g.at), free(g.first);
    return status;
}
