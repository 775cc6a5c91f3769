/* The exact conditional likelihood of strata, with its first two derivatives. */
#include <math.h>

#include "exponential.h"
#include "lane.h"
#include "longmix.h"
#include "parallel.h"
#include "rem/rem.h"

#define TILE 128     /* rows read together, so that each column is read in runs */
#define NEGLIGIBLE 300. /* lower odds would bring subnormal numbers, which are slow */
#define CERTAIN 200. /* log odds beyond which a row's outcome is settled to any precision */

typedef struct {
    int64_t step, width;
    const int64_t *start;
    const int32_t *event;
    const double **column;
    const double *coef, *offset;
    double *probability, *curved;
} likelihood_job;

/* One stratum. Row i of a matrix is the lanes [i * panels, (i + 1) * panels). */
typedef struct {
    int64_t n;
    const int32_t *y;
    double *eta, *p;
    lane *x, *wx;
} stratum;

/* x <- x - sum(p x) / total, and the gradient gains x'y. */
INLINE void centre(stratum s, int64_t panels, double total, lane *gradient) {
    for (int64_t c = 0; c < panels; c++) {
        lane mean = lane_zero(), score = gradient[c];
        for (int64_t i = 0; i < s.n; i++) mean = lane_axpy(s.p[i], s.x[i * panels + c], mean);
        mean = lane_scale(-1 / total, mean);
        for (int64_t i = 0; i < s.n; i++) {
            s.x[i * panels + c] = lane_add(s.x[i * panels + c], mean);
            score = lane_axpy((double)s.y[i], s.x[i * panels + c], score);
        }
        gradient[c] = score;
    }
}

/* A softmax, once p holds the odds: W = diag(p) - pp'. Returns the sum of the odds. */
INLINE double one_event(stratum s, int64_t panels, lane *gradient) {
    double total = 0;
    for (int64_t i = 0; i < s.n; i++) total += s.p[i];
    double share = 1 / total;
    for (int64_t c = 0; c < panels; c++) {
        lane mean = lane_zero();
        for (int64_t i = 0; i < s.n; i++) mean = lane_axpy(s.p[i], s.x[i * panels + c], mean);
        mean = lane_scale(-share, mean);
        gradient[c] = lane_add(gradient[c], mean); /* the event's own row is zero */
        for (int64_t i = 0; i < s.n; i++) {
            s.x[i * panels + c] = lane_add(s.x[i * panels + c], mean);
            s.wx[i * panels + c] = lane_scale(s.p[i] * share, s.x[i * panels + c]);
        }
    }
    for (int64_t i = 0; i < s.n; i++) s.p[i] *= share;
    return total;
}

/* The rows are visited in turn, from the first or the last. With e_k the elementary symmetric
 * polynomial in the odds w of the rows still to come and r_k = e_k / e_(k-1), a row is chosen
 * with probability q_k = w / (w + r_k) when k choices are left. Ratios, unlike e_k, cannot
 * overflow. Returns log e_d of all rows.
 */
INLINE double choice_table(int64_t n, int64_t d, const double *w, int reverse, double *q,
                           double *ratio) {
    memset(ratio, 0, (size_t)d * sizeof *ratio);
    for (int64_t visit = n; visit--;) {
        double odds = w[reverse ? n - 1 - visit : visit], passed = 1;
        for (int64_t k = 0; k < d; k++) {
            double both = odds + ratio[k], inverse = 1 / both, next = ratio[k] * inverse;
            q[visit * d + k] = odds * inverse;
            ratio[k] = both * passed;
            passed = next;
        }
    }
    double total = 0;
    for (int64_t k = 0; k < d; k++) total += log(ratio[k]);
    return total;
}

/* left[k] is the probability that k + 1 choices are left, and sum[k] the expected sum of x over
 * the rows chosen so far, on that outcome. Gives p, and adds E[y_i sum] to panel c of wx if c >= 0.
 */
INLINE void sweep(stratum s, int64_t panels, int64_t c, int64_t d, int reverse, const double *q,
                  double *left, lane *sum) {
    memset(left, 0, (size_t)d * sizeof *left);
    memset(sum, 0, (size_t)d * sizeof *sum);
    left[d - 1] = 1;
    for (int64_t visit = 0; visit < s.n; visit++) {
        int64_t i = reverse ? s.n - 1 - visit : visit;
        lane x = c < 0 ? lane_zero() : s.x[i * panels + c], joint = lane_zero();
        double p = 0;
        for (int64_t k = max64(0, d - 1 - visit); k < min64(d, s.n - visit); k++) {
            if (left[k] < 1e-150) continue; /* subnormal numbers are slow */
            double chance = q[visit * d + k], taken = chance * left[k];
            lane carried = lane_scale(chance, sum[k]);
            p += taken;
            joint = lane_add(joint, carried);
            left[k] -= taken;
            sum[k] = lane_axpy(-1.0, carried, sum[k]);
            if (!k) continue;
            left[k - 1] += taken;
            sum[k - 1] = lane_add(sum[k - 1], lane_axpy(taken, x, carried));
        }
        if (c < 0) s.p[i] = p;
        else s.wx[i * panels + c] = lane_add(s.wx[i * panels + c], joint);
    }
}

static int descending(const void *a, const void *b) {
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Chooses the events, or the controls where they are fewer: W is the same for both. */
WIDE static int several_events(stratum s, int64_t panels, int64_t events, lane *gradient,
                               double *loglik) {
    int flip = 2 * events > s.n;
    int64_t d = flip ? s.n - events : events;
    void *memory;
    lane *sum = allocate_lanes(d + panels + panels_of((s.n + 1) * d + s.n), &memory);
    if (!sum) return LMX_NO_MEMORY;
    lane *score = sum + d;
    double *w = (double *)(score + panels), *work = w + s.n, *q = work + d;

    for (int64_t i = 0; i < s.n; i++) w[i] = s.eta[i] *= flip ? -1 : 1;
    qsort(w, (size_t)s.n, sizeof *w, descending);
    double threshold = w[d - 1];
    for (int64_t i = 0; i < s.n; i++) {
        double eta = s.eta[i] - threshold, bounded = fmin(fmax(eta, -CERTAIN), CERTAIN);
        w[i] = exp(bounded);
        *loglik += s.y[i] != flip ? fmin(eta, bounded) : fmin(bounded - eta, 0);
    }
    *loglik -= choice_table(s.n, d, w, 0, q, work);
    sweep(s, panels, -1, d, 0, q, work, sum);

    /* Once x is centred, (Wx)_i = p_i x_i + E[y_i sum before i] + E[y_i sum after i]. */
    centre(s, panels, (double)d, score);
    for (int64_t i = 0; i < s.n; i++)
        for (int64_t c = 0; c < panels; c++) {
            s.wx[i * panels + c] = lane_scale(s.p[i], s.x[i * panels + c]);
            if (flip) score[c] = lane_axpy(-1.0, s.x[i * panels + c], score[c]);
        }
    for (int reverse = 0; reverse < 2 && panels; reverse++) {
        if (reverse) choice_table(s.n, d, w, 1, q, work);
        for (int64_t c = 0; c < panels && !lmx_stopped(); c++)
            sweep(s, panels, c, d, reverse, q, work, sum);
    }
    for (int64_t c = 0; c < panels; c++) gradient[c] = lane_add(gradient[c], score[c]);
    for (int64_t i = 0; flip && i < s.n; i++) s.p[i] = 1 - s.p[i];
    free(memory);
    return LMX_OK;
}

/* The panels of X'WX on and below the diagonal. Row j of the total is at j * panels. */
INLINE void add_information(int64_t n, int64_t panels, const lane *x, const lane *wx, lane *total) {
    for (int64_t a = 0; a < panels && (n <= TILE || !lmx_stopped()); a++)
        for (int64_t b = 0; b <= a; b++) {
            lane sum[LANES];
            cross_panels(n, panels, x + a, wx + b, sum);
            for (int e = 0; e < LANES; e++) {
                lane *own = total + (a * LANES + e) * panels + b;
                *own = lane_add(*own, sum[e]);
            }
        }
}

/* Rows enter as differences from an event of their stratum. That makes a constant column exactly
 * zero, and keeps a small gradient accurate. Returns the number of events. If that is one, the
 * log-likelihood loses its deficit: how far its score is below the highest. */
INLINE int64_t score_rows(stratum s, int64_t panels, const lane *coef, const double *offset,
                          double *deficit, double *loglik) {
    int64_t events = 0, at = 0;
    for (int64_t i = 0; i < s.n; i++) events += s.y[i], at += i * s.y[i];
    if (events > 1)
        for (at = 0; !s.y[at];) at++;
    lane *origin = s.wx; /* not yet in use */
    for (int64_t c = 0; c < panels; c++) origin[c] = s.x[at * panels + c];
    double top = -INFINITY;
    for (int64_t i = 0; i < s.n; i++) {
        lane sum = lane_zero(), *x = s.x + i * panels;
        for (int64_t c = 0; c < panels; c++)
            sum = lane_fma(x[c] = lane_axpy(-1.0, origin[c], x[c]), coef[c], sum);
        s.eta[i] = (offset ? offset[i] : 0) + (panels ? lane_sum(&sum) : 0);
        top = s.eta[i] > top ? s.eta[i] : top;
    }
    for (int64_t i = 0; i < s.n; i++)
        deficit[i] = top - s.eta[i] > NEGLIGIBLE ? NEGLIGIBLE : top - s.eta[i];
    if (events == 1) *loglik += s.eta[at] - top;
    return events;
}

INLINE int add_strata(const likelihood_job *job, int64_t panels, int64_t first, int64_t last,
                      double *sums) {
    const int64_t *start = job->start;
    int64_t width = job->width, step = job->step, room = TILE, padded = panels * LANES;
    for (int64_t k = first * step; k < last * step; k += step)
        room = max64(room, start[k + 1] - start[k]);
    void *memory;
    lane *coef = allocate_lanes((2 + padded + 2 * room) * panels + panels_of(3 * room), &memory);
    if (!coef) return LMX_NO_MEMORY;
    lane *gradient = coef + panels, *information = gradient + panels;
    lane *x = information + padded * panels, *wx = x + room * panels;
    double *eta = (double *)(wx + room * panels), *p = eta + room, *deficit = p + room;
    for (int64_t j = 0; j < width; j++) ((double *)coef)[j] = job->coef[j];

    int status = LMX_OK;
    while (first < last && !status && !lmx_stopped()) {
        int64_t from = first * step, to = from + 1, row = start[from];
        while (step == 1 && to < last && start[to + 1] - row <= TILE) to++;
        int64_t n = start[to] - row;
        first += to - from;
        for (int64_t j = 0; j < width; j++) {
            const double *column = job->column[j] + row;
            for (int64_t i = 0; i < n; i++) ((double *)x)[i * padded + j] = column[i];
        }
        stratum tile[TILE];
        int64_t events[TILE];
        for (int64_t k = 0; k < to - from; k++) {
            int64_t own = start[from + k], i = own - row;
            tile[k] = (stratum){start[from + k + 1] - own, job->event + own, eta + i, p + i,
                                x + i * panels, wx + i * panels};
            const double *offset = job->offset ? job->offset + own : NULL;
            events[k] = score_rows(tile[k], panels, coef, offset, deficit + i, sums);
        }
        for (int64_t i = 0; i < n; i++) p[i] = exp_minus(deficit[i]);
        double product = 1; /* each factor is at most its stratum's size */
        for (int64_t k = 0; k < to - from && !status; k++)
            if (events[k] == 1) product *= one_event(tile[k], panels, gradient);
            else status = several_events(tile[k], panels, events[k], gradient, sums);
        *sums -= log(product);
        add_information(n, panels, x, wx, information);
        if (job->probability) memcpy(job->probability + row, p, (size_t)n * sizeof *p);
        for (int64_t i = 0; job->curved && i < n; i++)
            memcpy(job->curved + (row + i) * width, wx + i * panels, (size_t)width * sizeof *p);
    }
    for (int64_t a = 0; a < width; a++) {
        sums[1 + a] = ((double *)gradient)[a];
        for (int64_t b = 0; b < width; b++)
            sums[1 + width + a * width + b] =
                ((double *)information)[max64(a, b) * padded + min64(a, b)];
    }
    free(memory);
    return status;
}

WIDE static int likelihood_task(const void *argument, int64_t first, int64_t last, double *sums) {
    const likelihood_job *job = argument;
    int64_t panels = panels_of(job->width);
    if (panels == 0) return add_strata(job, 0, first, last, sums);
    if (panels == 1) return add_strata(job, 1, first, last, sums);
    return add_strata(job, panels, first, last, sums);
}

int lmx_rem_likelihood(int64_t strata, int64_t step, const int64_t *start, const int32_t *event,
                       int64_t width, const double **column, const double *coef,
                       const double *offset, double *probability, double *curved, double *sums,
                       int threads) {
    likelihood_job job = {step, width, start, event, column, coef, offset, probability, curved};
    int64_t panels = panels_of(width);
    lmx_plan plan = {.units = (strata + step - 1) / step,
                     .start = step == 1 ? start : NULL,
                     .work = (double)(start[strata] / step) * (double)(6 + panels * (4 + panels)),
                     .threads = threads,
                     .size = 1 + width + width * width};
    return lmx_parallel(plan, likelihood_task, &job, sums);
}
