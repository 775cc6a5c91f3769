/* Subset repetition of small sets, by counting each subset under the sum of its members' keys. */
#include "longmix.h"
#include "parallel.h"
#include "rem/keys.h"
#include "rem/rem.h"

typedef struct {
    tally *table;
    size_t entries;
    const int32_t *node;    /* one set, senders first */
    int64_t senders, size;  /* how many of its nodes are senders; how many there are */
    int64_t add;            /* to each subset's count */
    int64_t subsets, total; /* those visited, and the sum of their counts */
} listing;

/* All ways to add a senders and then b receivers, from the place `from` on. */
static void visit(listing *l, int64_t from, int a, int b, uint64_t key) {
    if (!a && !b) {
        l->total += entry_of(l->table, l->entries, key)->count += l->add;
        l->subsets++;
        return;
    }
    int64_t last = a ? l->senders - a : l->size - b;
    for (int64_t i = a ? from : max64(from, l->senders); i <= last; i++)
        visit(l, i + 1, a - (a > 0), b - !a, key + scramble(GOLDEN * ((uint64_t)l->node[i] + 1)));
}

/* The mean count of a set's subsets. */
static double list(listing l, const lmx_rem_sets *sets, int64_t i, int64_t senders,
                   const int32_t *order) {
    l.node = sets->node + sets->start[i], l.size = sets->start[i + 1] - sets->start[i];
    while (l.senders < l.size && l.node[l.senders] < senders) l.senders++;
    if (l.size - l.senders >= order[1]) visit(&l, 0, order[0], order[1], 0);
    return (double)l.total / (double)max64(l.subsets, 1);
}

int lmx_rem_listed_subsets(int64_t senders, const lmx_rem_sets *events, int64_t subsets,
                           const lmx_rem_sets *queries, const int64_t *earlier,
                           const int32_t *order, double *out) {
    size_t entries = entries_for(subsets);
    tally *table = calloc(entries, sizeof *table);
    if (!table) return LMX_NO_MEMORY;
    listing asking = {.table = table, .entries = entries}, adding = asking;
    adding.add = 1;
    for (int64_t i = 0, e = 0; i < queries->size && !lmx_stopped(); i++) {
        for (; e < earlier[i] && !lmx_stopped(); e++) list(adding, events, e, senders, order);
        out[i] = list(asking, queries, i, senders, order);
    }
    free(table);
    return LMX_OK;
}
