/* Uniform controls without replacement: by rejection, or by listing a risk set that is small. */
#include <math.h>

#include "longmix.h"
#include "parallel.h"
#include "rem/keys.h"
#include "rem/rem.h"

/* The actors now in a role, in any order, and where each one stands among them. */
typedef struct {
    int32_t *member, *place;
    int64_t size, entered, left;
} pool;

typedef struct {
    const lmx_rem_risk *risk;
    uint64_t seed, state;
    double now; /* the event's time */
    double lag; /* its dyad's shift */
    int64_t wanted, found;
    int32_t *sender, *receiver;
    tally *drawn; /* the dyads found for this event */
} draw;

INLINE double uniform(uint64_t z) { return (double)(scramble(z) >> 11) * 0x1p-53; }

INLINE uint64_t number_of(const draw *d, int32_t s, int32_t r) {
    return (uint64_t)s * (uint64_t)d->risk->actors + (uint64_t)r;
}

INLINE int64_t below(draw *d, int64_t n) {
    return min64(n - 1, (int64_t)(uniform(d->state += GOLDEN) * (double)n));
}

/* A function of the dyad, so that no table of all dyads is needed. */
INLINE double shift_of(const draw *d, int32_t s, int32_t r) {
    if (!(d->risk->shift > 0)) return 0;
    return -d->risk->shift * log1p(-uniform(d->seed - number_of(d, s, r) * GOLDEN));
}

INLINE double time_of(const draw *d, int32_t s, int32_t r) {
    return d->now + (d->lag - shift_of(d, s, r));
}

static void advance(pool *p, const lmx_rem_role *role, double entered_by, double left_before) {
    for (; p->entered < role->size; p->entered++) {
        int32_t actor = role->by_entry[p->entered];
        if (role->entry[actor] > entered_by) break;
        p->member[p->place[actor] = (int32_t)p->size++] = actor;
    }
    for (; p->left < role->size; p->left++) {
        int32_t actor = role->by_exit[p->left];
        if (role->exit[actor] >= left_before) break;
        int32_t last = p->member[--p->size];
        p->member[p->place[last] = p->place[actor]] = last;
    }
}

INLINE int active(const lmx_rem_role *role, int32_t actor, double time) {
    return role->entry[actor] <= time && time <= role->exit[actor];
}

static int at_risk(const draw *d, int32_t s, int32_t r) {
    const lmx_rem_risk *risk = d->risk;
    if ((s == r && !risk->loops) || (s > r && !risk->directed)) return 0;
    double time = time_of(d, s, r);
    if (!active(&risk->sender, s, time) || !active(&risk->receiver, r, time)) return 0;
    int64_t first = risk->barred_start[s], low = first, high = risk->barred_start[s + 1];
    while (low < high) {
        int64_t middle = (low + high) / 2;
        int32_t other = risk->barred_receiver[middle];
        if (other < r || (other == r && risk->barred_from[middle] <= time)) low = middle + 1;
        else high = middle;
    }
    return low == first || risk->barred_receiver[low - 1] != r || risk->barred_to[low - 1] < time;
}

/* Gives up after as many tries as listing the risk set would take. */
static void by_rejection(draw *d, const pool *senders, const pool *receivers) {
    int64_t tries = senders->size * receivers->size;
    if (tries <= 2 * d->wanted) return;
    size_t entries = entries_for(d->wanted);
    memset(d->drawn, 0, entries * sizeof *d->drawn);
    while (tries-- && d->found < d->wanted && (tries % 1024 || !lmx_stopped())) {
        int32_t s = senders->member[below(d, senders->size)];
        int32_t r = receivers->member[below(d, receivers->size)];
        if (!at_risk(d, s, r)) continue;
        if (entry_of(d->drawn, entries, scramble(number_of(d, s, r)))->count++) continue;
        d->sender[d->found] = s, d->receiver[d->found++] = r;
    }
}

/* A reservoir, kept in random order so that its first control is a uniform one too. */
static void by_listing(draw *d, const pool *senders, const pool *receivers) {
    int64_t seen = 0;
    for (int64_t a = 0; a < senders->size && !lmx_stopped(); a++)
        for (int64_t b = 0; b < receivers->size; b++) {
            int32_t s = senders->member[a], r = receivers->member[b];
            if (!at_risk(d, s, r)) continue;
            int64_t j = below(d, seen + 1);
            if (seen < d->wanted)
                d->sender[seen] = d->sender[j], d->receiver[seen] = d->receiver[j];
            if (j < d->wanted) d->sender[j] = s, d->receiver[j] = r;
            seen++;
        }
    d->found = min64(seen, d->wanted);
}

int lmx_rem_sample(const lmx_rem_risk *risk, const lmx_rem_dyads *events, const int32_t *wanted,
                   uint64_t seed, int64_t spacing, int32_t *sender, int32_t *receiver,
                   double *time) {
    int64_t n = risk->actors;
    int32_t *work = malloc((size_t)(4 * n + 1) * sizeof *work);
    tally *drawn = malloc(entries_for(spacing) * sizeof *drawn);
    if (!work || !drawn) return free(work), free(drawn), LMX_NO_MEMORY;
    pool senders = {work, work + n, 0, 0, 0}, receivers = {work + 2 * n, work + 3 * n, 0, 0, 0};
    draw d = {.risk = risk, .seed = seed, .state = seed, .drawn = drawn};

    for (int64_t i = 0; i < events->size && !lmx_stopped(); i++) {
        int32_t s = events->sender[i];
        d.now = events->time[i], d.lag = shift_of(&d, s, events->receiver[i]);
        d.wanted = wanted[i], d.found = 0;
        d.sender = sender + i * spacing, d.receiver = receiver + i * spacing;
        /* A shifted control may come from any time, so its pools hold everyone. */
        double reach = risk->shift > 0 ? INFINITY : 0;
        advance(&senders, &risk->sender, d.now + reach, d.now - reach);
        advance(&receivers, &risk->receiver, d.now + reach, d.now - reach);
        const pool own = {&s, NULL, 1, 0, 0}, *from = risk->same_sender ? &own : &senders;
        by_rejection(&d, from, &receivers);
        if (d.found < d.wanted) by_listing(&d, from, &receivers);
        for (int64_t j = 0; time && j < d.found; j++)
            time[i * spacing + j] = time_of(&d, d.sender[j], d.receiver[j]);
    }
    free(work), free(drawn);
    return LMX_OK;
}
