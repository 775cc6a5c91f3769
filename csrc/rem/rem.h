/* The kernels of relational event models. cffi reads this file: declarations only. */
#ifndef LMX_REM_H
#define LMX_REM_H
#include <stdint.h>

/* ---- Likelihood ---------------------------------------------------------------------------- */

/* The probability, given how many events each stratum has, that they fell on the rows they did,
 * where a row has the odds exp(x'coef + offset). With p and W the mean and covariance of the
 * indicators y under that law, sums = (log-likelihood, X'(y - p), X'WX).
 * Every stratum has an event and a control. One of n rows and d events costs O(n d width).
 */
int lmx_rem_likelihood(
    int64_t strata,
    int64_t step,           /* use every step-th stratum */
    const int64_t *start,   /* (strata + 1) */
    const int32_t *event,   /* (rows) 0 or 1 */
    int64_t width,
    const double **column,  /* width pointers to (rows) */
    const double *coef,     /* (width) */
    const double *offset,   /* (rows) or NULL */
    double *probability,    /* (rows) p, or NULL */
    double *curved,         /* (rows, width) WX, or NULL */
    double *sums,           /* (1 + width + width^2) */
    int threads);

/* For indicator columns Z, adds Z'(y - p) to gradient and Z'WX to across. Adds Z'WZ to among for
 * the strata that have one event.
 */
int lmx_rem_levels(
    int64_t strata, const int64_t *start, const int32_t *event,
    int64_t terms,
    const int64_t *level,       /* (rows, terms) the columns in which each row of Z is 1 */
    int64_t levels,
    const double *probability,  /* (rows) p */
    int64_t width,
    const double *curved,       /* (rows, width) WX */
    double *gradient,           /* (levels) */
    double *across,             /* (levels, width) */
    double *among);             /* (levels, levels) */

/* ---- Statistics of a log ------------------------------------------------------------------- */

typedef struct {
    int64_t size;
    const int32_t *sender, *receiver;
    const double *time;  /* ascending */
} lmx_rem_dyads;

enum lmx_rem_family {
    LMX_REM_INERTIA, LMX_REM_RECIPROCITY, LMX_REM_TRANSITIVITY, LMX_REM_CYCLIC,
    LMX_REM_SENDING_BALANCE, LMX_REM_RECEIVING_BALANCE, LMX_REM_SENDER_OUTDEGREE,
    LMX_REM_SENDER_INDEGREE, LMX_REM_RECEIVER_OUTDEGREE, LMX_REM_RECEIVER_INDEGREE,
    LMX_REM_FAMILIES
};
enum lmx_rem_variant {
    LMX_REM_COUNT, LMX_REM_BINARY, LMX_REM_TIME_RECENT, LMX_REM_TIME_FIRST, LMX_REM_EXP_DECAY
};
enum lmx_rem_suffix { LMX_REM_ORDERED = 1, LMX_REM_INTERRUPTED = 2 };

/* The events so far, indexed by dyad and by actor. Its caller owns it. NULL without memory. */
typedef struct lmx_rem_history lmx_rem_history;
lmx_rem_history *lmx_rem_history_new(int64_t actors, int directed, double half_life);
void lmx_rem_history_free(lmx_rem_history *history);

/* Add the events to the history, stopping on the way to describe each query by the events that
 * are strictly earlier. An age that does not exist is NaN.
 */
int lmx_rem_replay(
    lmx_rem_history *history, const lmx_rem_dyads *events, const lmx_rem_dyads *queries,
    int64_t statistics,
    const int32_t *statistic,  /* (statistics, 3) family, variant, sum of suffixes */
    double *out);              /* (statistics, queries) */

/* ---- Non-events ---------------------------------------------------------------------------- */

/* Who can take a role: actor a from entry[a] to exit[a], both included. */
typedef struct {
    int64_t size;
    const int32_t *by_entry, *by_exit;  /* (size) the role's actors in these two orders */
    const double *entry, *exit;         /* (actors) */
} lmx_rem_role;

typedef struct {
    int64_t actors;
    lmx_rem_role sender, receiver;
    /* Closed spans in which a dyad is no control, sorted by sender, receiver and beginning.
     * Within a dyad, the ends never fall. */
    const int64_t *barred_start;  /* (actors + 1) by sender */
    const int32_t *barred_receiver;
    const double *barred_from, *barred_to;
    int loops, directed, same_sender;
    /* If positive, each dyad's clock is moved by an exponential draw with this mean. */
    double shift;
} lmx_rem_risk;

/* For each event, distinct controls drawn uniformly from its risk set; all of them where there
 * are too few. Places that are not filled are left as they were.
 */
int lmx_rem_sample(
    const lmx_rem_risk *risk, const lmx_rem_dyads *events,
    const int32_t *wanted,  /* (events) at most spacing each */
    uint64_t seed, int64_t spacing,
    int32_t *sender,        /* control j of event i at i * spacing + j */
    int32_t *receiver,
    double *time);          /* the controls' own times, or NULL */

/* ---- Hyperevents --------------------------------------------------------------------------- */

/* Set i holds the nodes [start[i], start[i + 1]). */
typedef struct {
    int64_t size;
    const int64_t *start;
    const int32_t *node;
} lmx_rem_sets;

/* Nodes below `senders` are actors as senders, and come first in a set; the others are receivers.
 * For a query (I, J) and an order (a, b), out = the sum over its earlier events (I', J') of
 *
 *     choose(|I & I'|, a) choose(|J & J'|, b) / (choose(|I|, a) choose(|J|, b)),
 *
 * or 0 if a set is smaller than its order. An order of -1 stands for the whole set.
 * A query costs as much as its nodes have earlier events.
 */
int lmx_rem_subsets(
    int64_t events, int64_t senders,
    const lmx_rem_sets *by_node,  /* each node's events, ascending */
    const lmx_rem_sets *queries,
    const int64_t *earlier,       /* (queries) how many events precede each */
    int64_t orders,
    const int32_t *order,         /* (orders, 2), never (0, 0) */
    double *out,                  /* (queries, orders) */
    int threads);

/* The same for one order without a -1. A query or an event costs as much as it has subsets. */
int lmx_rem_listed_subsets(
    int64_t senders, const lmx_rem_sets *events,
    int64_t subsets,              /* at least as many as the events have distinct ones */
    const lmx_rem_sets *queries,
    const int64_t *earlier,       /* (queries) ascending */
    const int32_t *order,         /* (2) */
    double *out);                 /* (queries) */

#endif
