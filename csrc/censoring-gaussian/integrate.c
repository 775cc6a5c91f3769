/* Adaptive quadrature over each subject's random effects, and over its gamma weight if any.
 *
 * The vector lanes run across the points of a rule. Sums are kept relative to the largest term
 * so far, so that one pass serves.
 */
#include "censoring/law.h"
#include "longmix.h"
#include "mode.h"
#include "parallel.h"

#define AT_MODE 1e-8    /* the Newton decrement */
#define NEGLIGIBLE 27.0 /* a node of log w this far under the highest, in logs, ends the walk */
#define LONGEST_WALK 5000

enum { FIRST, SECOND, IN_SCALE, IN_KAPPA, MEAN, TERMS };

typedef struct {
    const lmx_bounded_subjects *problem;
    double *by_subject, *by_row;
} job;

typedef struct {
    search mode; /* first, so that `expand` can find the rest */
    lmx_law law;
    int64_t n, r;
    const double *loading, *power;
    row_bounds *rows;
    double *nodes; /* (r, P) */
    double *terms; /* (n, TERMS, P) */
    lane *sums;    /* (n, LMX_ROW_MEANS + r), or NULL */
    double peak, total, mixing, inverse;
} subject;

WIDE static double expand(search *mode, const double *v) {
    const subject *s = (const subject *)mode;
    int64_t r = s->r;
    double value = 0, kappa = s->law.kappa;
    for (int64_t i = 0; i < s->n; i++) {
        const double *z = s->loading + i * r;
        row_terms t = row_at(&s->law, s->rows[i], dot(z, v, r));
        double power = s->power ? s->power[i] : 1, bend = -t.second;
        /* A t density is convex in its tails: keep half the weight of reweighted least squares. */
        double least = kappa && s->rows[i].kind == POINT ? 0.5 / (1 + kappa * t.mean * t.mean) : 0;
        bend = power * (bend < least ? least : bend > 2 ? 2 : bend);
        value += power * t.log;
        for (int64_t a = 0; a < r; a++) {
            mode->slope[a] += power * t.first * z[a];
            for (int64_t b = 0; b <= a; b++) mode->root[a * r + b] += bend * z[a] * z[b];
        }
    }
    return value;
}

INLINE void row_panel(const lmx_law *restrict law, int heavy, enum row_kind kind, row_bounds row,
                      double power, const double *restrict eta, double *restrict logs,
                      double *restrict out) {
    EACH_POINT {
        double shift = row.sign * eta[e];
        row_terms t = terms_at(law, heavy, kind, row.lower - shift, row.upper - shift);
        logs[e] += power * (t.log + row.log_width);
        out[FIRST * P + e] = row.sign * t.first, out[SECOND * P + e] = t.second;
        out[IN_SCALE * P + e] = t.in_scale, out[IN_KAPPA * P + e] = t.in_kappa;
        out[MEAN * P + e] = row.sign * t.mean;
    }
}

/* Each row's terms at the nodes of one panel, and the logs of the summands. */
INLINE void evaluate_panel(subject *s, const double *points, double *restrict logs) {
    int64_t r = s->r;
    double *restrict nodes = s->nodes;
    place_nodes(&s->mode, points, nodes, logs);
    for (int64_t i = 0; i < s->n; i++) {
        double eta[P] = {0}, power = s->power ? s->power[i] : 1, *out = s->terms + i * TERMS * P;
        for (int64_t a = 0; a < r; a++)
            EACH_POINT eta[e] += s->loading[i * r + a] * nodes[a * P + e];
        row_bounds row = s->rows[i];
#define RUN(heavy, kind) row_panel(&s->law, heavy, kind, row, power, eta, logs, out)
        if (s->law.kappa > 0)
            row.kind == POINT ? RUN(1, POINT) : row.kind == BELOW ? RUN(1, BELOW) : RUN(1, BETWEEN);
        else
            row.kind == POINT ? RUN(0, POINT) : row.kind == BELOW ? RUN(0, BELOW) : RUN(0, BETWEEN);
    }
}

INLINE void add_rows(subject *s, const double *restrict shares, double stretch) {
    for (int64_t i = 0; i < s->n; i++) {
        const double *terms = s->terms + i * TERMS * P;
        lane *sums = s->sums + i * (LMX_ROW_MEANS + s->r);
        double weighted[P];
        add_products(sums + LMX_SLOPE, stretch, shares, terms + FIRST * P);
        add_products(sums + LMX_PULL, 1 / stretch, shares, terms + FIRST * P);
        add_products(sums + LMX_BEND, 1, shares, terms + SECOND * P);
        add_products(sums + LMX_IN_SCALE, 1, shares, terms + IN_SCALE * P);
        add_products(sums + LMX_IN_KAPPA, 1, shares, terms + IN_KAPPA * P);
        add_products(sums + LMX_RESIDUAL, 1 / stretch, shares, terms + MEAN * P);
        EACH_POINT weighted[e] = shares[e] * terms[FIRST * P + e];
        for (int64_t a = 0; a < s->r; a++)
            add_products(sums + LMX_ROW_MEANS + a, 1, weighted, s->nodes + a * P);
    }
}

INLINE void raise_peak(subject *s, double peak) {
    double shrink = exponential(s->peak - peak);
    s->peak = peak, s->total *= shrink, s->mixing *= shrink, s->inverse *= shrink;
    for (int64_t k = 0; s->sums && k < s->n * (LMX_ROW_MEANS + s->r); k++)
        s->sums[k] = lane_scale(shrink, s->sums[k]);
}

/* Add the integral over v at w = exp(t), times exp(constant). Returns the log of its top term. */
WIDE static double add_weight(subject *s, const lmx_bounded_subjects *problem, int64_t at, double t,
                              double constant) {
    const double *lower = problem->lower + problem->start[at];
    const double *upper = problem->upper + problem->start[at];
    double stretch = t ? exp(t / 2) : 1, mixing = t ? t - expm1(t) : 0, top = -INFINITY;
    int quadratic = s->law.kappa == 0;
    for (int64_t i = 0; i < s->n; i++) {
        s->rows[i] = classify(stretch * lower[i], stretch * upper[i]);
        quadratic &= s->rows[i].kind == POINT;
        constant += lower[i] == upper[i] ? t / 2 : 0;
    }
    find_mode(&s->mode, quadratic);
    for (int64_t a = 0; a < s->r; a++) constant -= log_positive(s->mode.root[a * s->r + a]);
    constant += problem->shape * mixing;
    for (int64_t k = problem->panels[2 * at]; k < problem->panels[2 * at + 1]; k++) {
        if (k % 64 == 63 && lmx_stopped()) break;
        double logs[P], sum = 0;
        evaluate_panel(s, problem->points + k * (s->r + 1) * P, logs);
        EACH_POINT top = logs[e] + constant > top ? logs[e] + constant : top;
        if (top > s->peak + 50) raise_peak(s, top);
        double offset = constant - s->peak;
        EACH_POINT logs[e] = exponential(logs[e] + offset);
        EACH_POINT sum += logs[e];
        s->total += sum, s->mixing += sum * mixing, s->inverse += sum / (stretch * stretch);
        if (s->sums) add_rows(s, logs, stretch);
    }
    return top;
}

/* The trapezoidal rule in log w, outwards from 0 until the terms vanish. The integrand is no
 * narrower than the log of a gamma variable whose shape has grown by half for each row.
 */
static void walk_weights(subject *s, const lmx_bounded_subjects *problem, int64_t at) {
    double h = 0.8 / sqrt(problem->shape + (double)s->n / 2 + 2), highest = -INFINITY;
    for (int direction = 1; direction >= -1; direction -= 2) {
        for (int k = direction < 0; k < LONGEST_WALK && !lmx_stopped(); k++) {
            double top = add_weight(s, problem, at, direction * k * h, log(h));
            if (!(top > highest - NEGLIGIBLE)) break;
            highest = top > highest ? top : highest;
        }
    }
}

WIDE static int integrate(const lmx_bounded_subjects *problem, const int64_t *members,
                          int64_t first, int64_t last, double *by_subject, double *by_row) {
    int64_t r = problem->effects, width = LMX_ROW_MEANS + r, longest = 1;
    int64_t rows = problem->start[problem->subjects];
    for (int64_t m = first; m < last; m++) {
        const int64_t *start = problem->start + (members ? members[m] : m);
        longest = max64(longest, start[1] - start[0]);
    }
    int64_t wide = (longest * TERMS + r) * P / LANES;
    void *memory;
    lane *lanes = allocate_lanes(longest * width + wide + panels_of(search_size(r)), &memory);
    subject s = {{.r = r, .expand = expand, .tolerance = AT_MODE},
                 .law = *problem->law, .r = r, .rows = malloc((size_t)longest * sizeof *s.rows)};
    int status = lanes && s.rows ? LMX_OK : LMX_NO_MEMORY;
    for (int64_t m = first; m < last && !status && !lmx_stopped(); m++) {
        int64_t at = members ? members[m] : m, top = problem->start[at];
        if (problem->panels[2 * at] == problem->panels[2 * at + 1]) continue;
        s.sums = by_row ? lanes : NULL, s.nodes = (double *)(lanes + longest * width);
        s.terms = s.nodes + r * P;
        give_memory(&s.mode, s.nodes + wide * LANES);
        s.n = problem->start[at + 1] - top, s.mode.v = problem->mode + at * r;
        s.loading = problem->loading + top * r;
        s.power = problem->power ? problem->power + top : NULL;
        s.peak = -INFINITY, s.total = s.mixing = s.inverse = 0;
        if (s.sums) memset(lanes, 0, (size_t)(s.n * width) * sizeof(lane));
        if (problem->shape)
            walk_weights(&s, problem, at);
        else
            add_weight(&s, problem, at, 0, 0);
        double *out = by_subject + 3 * at, inverse = 1 / s.total;
        out[0] = s.peak + log(s.total), out[1] = s.mixing * inverse, out[2] = s.inverse * inverse;
        for (int64_t i = 0; s.sums && i < s.n; i++)
            for (int64_t k = 0; k < width; k++) {
                double power = s.power && k != LMX_RESIDUAL ? s.power[i] : 1;
                by_row[k * rows + top + i] = lane_sum(lanes + i * width + k) * inverse * power;
            }
    }
    free(memory), free(s.rows);
    return status;
}

int integrate_subjects(const lmx_bounded_subjects *problem, const int64_t *members, int64_t first,
                       int64_t last, double *by_subject, double *by_row) {
    return integrate(problem, members, first, last, by_subject, by_row);
}

static int chunk(const void *argument, int64_t first, int64_t last, double *unused) {
    (void)unused;
    const job *j = argument;
    return integrate(j->problem, NULL, first, last, j->by_subject, j->by_row);
}

int lmx_integrate(const lmx_bounded_subjects *problem, double *by_subject, double *by_row) {
    job j = {problem, by_subject, by_row};
    lmx_plan plan = {.units = problem->subjects, .start = problem->start, .work = problem->work,
                     .threads = problem->threads};
    return lmx_parallel(plan, chunk, &j, NULL);
}
