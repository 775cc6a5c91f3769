/* The endogenous statistics of dyads, from one pass over a log. */
#include <math.h>

#include "lane.h"
#include "longmix.h"
#include "parallel.h"
#include "rem/rem.h"

#define LOPSIDED 16 /* from this ratio of two lists' lengths, bisect the longer one */
#define SUFFIXES 4

/* decayed = the sum of 2^(-age / half_life) over this event and the dyad's earlier ones. */
typedef struct {
    double time, decayed;
} stamp;

typedef struct {
    double first;
    stamp *event;
    int64_t size;
} dyad;

/* An actor's partners in ascending order, with the number of each one's dyad. */
typedef struct {
    int32_t *actor, *dyad;
    int64_t size, events;
    uint64_t *bits; /* the same actors as a bit each, once there are enough to repay the memory */
} partners;

struct lmx_rem_history {
    int64_t actors, size, words;
    int directed;
    double half_life;
    partners *out, *in;
    dyad *dyads;
    int32_t *slot, *match; /* work space for intersections */
};

/* What the variants need to know of a family's items. */
typedef struct {
    double count, newest, oldest, decayed;
} items;

lmx_rem_history *lmx_rem_history_new(int64_t actors, int directed, double half_life) {
    lmx_rem_history *h = malloc(sizeof *h);
    partners *lists = calloc((size_t)(2 * actors + 1), sizeof *lists);
    int32_t *work = calloc((size_t)(3 * actors + 2), sizeof *work);
    if (h && lists && work) {
        *h = (lmx_rem_history){.actors = actors, .words = actors / 64 + 1, .directed = directed,
                               .half_life = half_life, .out = lists, .in = lists + actors,
                               .slot = work, .match = work + actors};
        return h;
    }
    free(h), free(lists), free(work);
    return NULL;
}

void lmx_rem_history_free(lmx_rem_history *h) {
    for (int64_t a = 0; a < 2 * h->actors; a++)
        free(h->out[a].actor), free(h->out[a].dyad), free(h->out[a].bits);
    for (int64_t d = 0; d < h->size; d++) free(h->dyads[d].event);
    free(h->out), free(h->dyads), free(h->slot), free(h);
}

/* Room for one more item. Arrays double whenever their size is a power of two. */
static void *with_room(void *array, int64_t size, size_t item) {
    return size & (size - 1) ? array : realloc(array, (size_t)max64(1, 2 * size) * item);
}

/* The first place whose actor is not below this one. */
INLINE int64_t place_of(const partners *list, int32_t actor) {
    int64_t low = 0;
    for (int64_t n = list->size; n > 1; n -= n / 2)
        low += list->actor[low + n / 2 - 1] < actor ? n / 2 : 0;
    return low + (list->size && list->actor[low] < actor);
}

INLINE void mark(uint64_t *bits, int32_t k) { bits[k / 64] |= (uint64_t)1 << k % 64; }
INLINE int marked(const uint64_t *bits, int32_t k) { return bits[k / 64] >> k % 64 & 1; }

INLINE dyad *find(const lmx_rem_history *h, int32_t s, int32_t r) {
    const partners *list = h->out + s;
    if (list->bits && !marked(list->bits, r)) return NULL;
    int64_t at = place_of(list, r);
    return at < list->size && list->actor[at] == r ? h->dyads + list->dyad[at] : NULL;
}

static int insert(partners *list, int32_t actor, int32_t number, int64_t words) {
    int64_t at = place_of(list, actor);
    int32_t **arrays[2] = {&list->actor, &list->dyad}, values[2] = {actor, number};
    for (int j = 0; j < 2; j++) {
        int32_t *array = with_room(*arrays[j], list->size, sizeof *array);
        if (!array) return LMX_NO_MEMORY;
        memmove(array + at + 1, array + at, (size_t)(list->size - at) * sizeof *array);
        array[at] = values[j];
        *arrays[j] = array;
    }
    list->size++;
    if (list->bits) {
        mark(list->bits, actor);
    } else if (4 * list->size >= words) {
        if (!(list->bits = calloc((size_t)words, sizeof *list->bits))) return LMX_NO_MEMORY;
        for (int64_t i = 0; i < list->size; i++) mark(list->bits, list->actor[i]);
    }
    return LMX_OK;
}

INLINE double faded(const lmx_rem_history *h, const stamp *event, double now) {
    return event->decayed * exp2((event->time - now) / h->half_life);
}

static int record(lmx_rem_history *h, int32_t s, int32_t r, double now) {
    dyad *d = find(h, s, r);
    if (!d) {
        if (!(d = with_room(h->dyads, h->size, sizeof *d))) return LMX_NO_MEMORY;
        h->dyads = d;
        int32_t number = (int32_t)h->size++;
        *(d += number) = (dyad){now, NULL, 0};
        if (insert(h->out + s, r, number, h->words) || insert(h->in + r, s, number, h->words))
            return LMX_NO_MEMORY;
    }
    stamp *event = with_room(d->event, d->size, sizeof *event);
    if (!event) return LMX_NO_MEMORY;
    event[d->size] = (stamp){now, 1 + (d->size ? faded(h, event + d->size - 1, now) : 0)};
    d->event = event;
    d->size++, h->out[s].events++, h->in[r].events++;
    return LMX_OK;
}

/* How many of a dyad's events are not after this time. */
INLINE int64_t up_to(const dyad *d, double time) {
    int64_t low = 0, high = d->size;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (d->event[middle].time <= time) low = middle + 1;
        else high = middle;
    }
    return low;
}

INLINE items events_of(const lmx_rem_history *h, const dyad *d, double since, double now,
                       int variant) {
    int64_t skipped = d && since >= d->first ? up_to(d, since) : 0;
    if (!d || skipped == d->size) return (items){0};
    items found = {.count = (double)(d->size - skipped)};
    if (variant <= LMX_REM_BINARY) return found;
    found.newest = d->event[d->size - 1].time, found.oldest = d->event[skipped].time;
    if (variant == LMX_REM_EXP_DECAY)
        found.decayed = faded(h, d->event + d->size - 1, now) -
                        (skipped ? faded(h, d->event + skipped - 1, now) : 0);
    return found;
}

/* The places in a and in b of each actor that both hold, in pairs. */
INLINE int64_t intersect(const lmx_rem_history *h, const partners *a, const partners *b) {
    int swap = a->size > b->size;
    const partners *few = swap ? b : a, *many = swap ? a : b;
    int32_t *in_few = h->match + swap, *in_many = h->match + !swap;
    int64_t n = 0;
    if (many->size >= LOPSIDED * few->size) {
        for (int32_t i = 0; i < few->size; i++) {
            int64_t j = place_of(many, few->actor[i]);
            in_few[2 * n] = i, in_many[2 * n] = (int32_t)j;
            n += j < many->size && many->actor[j] == few->actor[i];
        }
        return n;
    }
    for (int32_t i = 0; i < few->size; i++) h->slot[few->actor[i]] = i + 1;
    for (int32_t j = 0; j < many->size; j++) {
        int32_t slot = h->slot[many->actor[j]];
        in_few[2 * n] = slot - 1, in_many[2 * n] = j;
        n += slot > 0;
    }
    for (int32_t i = 0; i < few->size; i++) h->slot[few->actor[i]] = 0;
    return n;
}

INLINE int64_t ones(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555u;
    x = (x & 0x3333333333333333u) + (x >> 2 & 0x3333333333333333u);
    return (int64_t)(((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56);
}

/* How many actors other than s and r are in both lists, of which `many` has bits. */
WIDE static int64_t common(const partners *few, const partners *many, int64_t words, int32_t s,
                           int32_t r) {
    int64_t n = 0;
    if (!few->bits) {
        for (const int32_t *k = few->actor; k < few->actor + few->size; k++)
            n += marked(many->bits, *k) & (*k != s) & (*k != r);
        return n;
    }
    for (int64_t w = 0; w < words; w++) n += ones(few->bits[w] & many->bits[w]);
    n -= marked(few->bits, s) & marked(many->bits, s);
    return n - (r != s && marked(few->bits, r) && marked(many->bits, r));
}

/* The third actors that have a first leg in a and a second leg in b. */
static items two_paths(const lmx_rem_history *h, const partners *a, const partners *b, int32_t s,
                       int32_t r, int suffix, double since, double now, int variant) {
    items found = {0, -INFINITY, INFINITY, 0};
    int dated = suffix || variant > LMX_REM_BINARY;
    const partners *few = a->size < b->size ? a : b, *many = few == a ? b : a;
    if (!few->size) return found;
    if (!dated && many->bits) return (items){.count = (double)common(few, many, h->words, s, r)};
    for (int64_t n = intersect(h, a, b), m = 0; m < n; m++) {
        int32_t i = h->match[2 * m], j = h->match[2 * m + 1];
        if (a->actor[i] == s || a->actor[i] == r) continue;
        if (dated) {
            const dyad *first = h->dyads + a->dyad[i], *second = h->dyads + b->dyad[j];
            double date = first->first > second->first ? first->first : second->first;
            if (suffix & LMX_REM_ORDERED) {
                int64_t at = up_to(second, first->first);
                if (at == second->size) continue;
                date = second->event[at].time;
            }
            if (date <= since) continue;
            if (date > found.newest) found.newest = date;
            if (date < found.oldest) found.oldest = date;
            if (variant == LMX_REM_EXP_DECAY) found.decayed += exp2((date - now) / h->half_life);
        }
        found.count++;
    }
    return found;
}

/* `variant` is the most demanding one that will be asked of the result. */
INLINE items items_of(const lmx_rem_history *h, int family, int suffix, int variant, int32_t s,
                      int32_t r, double now) {
    const dyad *own = suffix & LMX_REM_INTERRUPTED ? find(h, s, r) : NULL;
    double since = own ? own->event[own->size - 1].time : -INFINITY;
    const partners *a, *b;
    switch (family) {
        case LMX_REM_INERTIA: return events_of(h, find(h, s, r), since, now, variant);
        case LMX_REM_RECIPROCITY: return events_of(h, find(h, r, s), since, now, variant);
        case LMX_REM_SENDER_OUTDEGREE: return (items){.count = (double)h->out[s].events};
        case LMX_REM_SENDER_INDEGREE: return (items){.count = (double)h->in[s].events};
        case LMX_REM_RECEIVER_OUTDEGREE: return (items){.count = (double)h->out[r].events};
        case LMX_REM_RECEIVER_INDEGREE: return (items){.count = (double)h->in[r].events};
        case LMX_REM_TRANSITIVITY: a = h->out + s, b = h->in + r; break;
        case LMX_REM_CYCLIC: a = h->out + r, b = h->in + s; break;
        case LMX_REM_SENDING_BALANCE: a = h->out + s, b = h->out + r; break;
        default: a = h->in + s, b = h->in + r;
    }
    return two_paths(h, a, b, s, r, suffix, since, now, variant);
}

INLINE double value_of(const items *found, int variant, double now) {
    switch (variant) {
        case LMX_REM_COUNT: return found->count;
        case LMX_REM_BINARY: return found->count > 0;
        case LMX_REM_TIME_RECENT: return found->count ? now - found->newest : NAN;
        case LMX_REM_TIME_FIRST: return found->count ? now - found->oldest : NAN;
        default: return found->decayed;
    }
}

static int record_before(lmx_rem_history *h, const lmx_rem_dyads *events, double now, int64_t *at) {
    for (; *at < events->size && events->time[*at] < now && !lmx_stopped(); ++*at) {
        int32_t s = events->sender[*at], r = events->receiver[*at];
        double time = events->time[*at];
        if (record(h, s, r, time) || (!h->directed && s != r && record(h, r, s, time)))
            return LMX_NO_MEMORY;
    }
    return LMX_OK;
}

int lmx_rem_replay(lmx_rem_history *h, const lmx_rem_dyads *events, const lmx_rem_dyads *queries,
                   int64_t statistics, const int32_t *statistic, double *out) {
    /* Statistics of one family and suffix share their items. */
    struct {
        int64_t query;
        int variant;
        items found;
    } shared[LMX_REM_FAMILIES][SUFFIXES] = {{{0}}};
    for (const int32_t *code = statistic; code < statistic + 3 * statistics; code += 3)
        if (code[1] > shared[code[0]][code[2]].variant) shared[code[0]][code[2]].variant = code[1];

    int64_t recorded = 0;
    for (int64_t i = 0; i < queries->size && !lmx_stopped(); i++) {
        double now = queries->time[i];
        if (record_before(h, events, now, &recorded)) return LMX_NO_MEMORY;
        for (int64_t j = 0; j < statistics; j++) {
            int family = statistic[3 * j], suffix = statistic[3 * j + 2];
            items *found = &shared[family][suffix].found;
            if (shared[family][suffix].query != i + 1)
                *found = items_of(h, family, suffix, shared[family][suffix].variant,
                                  queries->sender[i], queries->receiver[i], now);
            shared[family][suffix].query = i + 1;
            out[j * queries->size + i] = value_of(found, statistic[3 * j + 1], now);
        }
    }
    return record_before(h, events, INFINITY, &recorded);
}
