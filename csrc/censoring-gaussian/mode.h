/* The mode of a density times the standard normal prior of r effects, by Newton's method. */
#ifndef LMX_CENSORED_MODE_H
#define LMX_CENSORED_MODE_H
#include <math.h>

#include "panel.h"

typedef struct search {
    int64_t r;
    double *v, *trial, *step, *slope; /* (r) */
    double *root;                     /* (r, r): the precision at the mode, then its factor L */
    /* Adds the log density's gradient to `slope` and its curvature to `root`; returns its value. */
    double (*expand)(struct search *, const double *v);
    double tolerance; /* of the Newton decrement */
    double slack;     /* by how much a step may lower the value, which may itself be an integral */
} search;

/* The doubles that a search needs, and their use. */
INLINE int64_t search_size(int64_t r) { return r * (r + 3); }

INLINE void give_memory(search *s, double *memory) {
    s->trial = memory, s->step = s->trial + s->r, s->slope = s->step + s->r;
    s->root = s->slope + s->r;
}

INLINE double with_prior(search *s, const double *v) {
    for (int64_t a = 0; a < s->r; a++) {
        s->slope[a] = -v[a];
        for (int64_t b = 0; b <= a; b++) s->root[a * s->r + b] = a == b;
    }
    return s->expand(s, v) - dot(v, v, s->r) / 2;
}

/* Factor the precision, and solve for Newton's step. Returns its decrement. */
INLINE double newton(search *s) {
    int64_t r = s->r;
    double *L = s->root, *step = s->step;
    for (int64_t a = 0; a < r; a++) {
        for (int64_t b = 0; b <= a; b++) {
            double rest = L[a * r + b] - dot(L + a * r, L + b * r, b);
            L[a * r + b] = a == b ? sqrt(rest < 1 ? 1 : rest) : rest / L[b * r + b];
        }
        step[a] = (s->slope[a] - dot(L + a * r, step, a)) / L[a * r + a];
    }
    double decrement = dot(step, step, r);
    for (int64_t a = r - 1; a >= 0; a--) {
        for (int64_t b = a + 1; b < r; b++) step[a] -= L[b * r + a] * step[b];
        step[a] /= L[a * r + a];
    }
    return decrement;
}

/* From v. One step is exact if the log density is `quadratic`. */
INLINE void find_mode(search *s, int quadratic) {
    double value = with_prior(s, s->v);
    for (int steps = 0; newton(s) > s->tolerance && !quadratic && steps < 100; steps++) {
        double share = 1, found;
        do {
            for (int64_t a = 0; a < s->r; a++) s->trial[a] = s->v[a] + share * s->step[a];
            found = with_prior(s, s->trial);
        } while (found < value - s->slack - 1e-12 * fabs(value) && (share /= 2) > 1e-6);
        value = found;
        memcpy(s->v, s->trial, (size_t)s->r * sizeof(double));
    }
    for (int64_t a = 0; a < s->r; a++) s->v[a] += s->step[a];
}

/* The (r, P) nodes v + L^-T x of one panel of a rule, and the logs of their weights and prior. */
INLINE void place_nodes(const search *s, const double *points, double *restrict nodes,
                        double *restrict logs) {
    int64_t r = s->r;
    EACH_POINT logs[e] = points[r * P + e];
    for (int64_t a = r - 1; a >= 0; a--) {
        double x[P], inverse = 1 / s->root[a * r + a];
        EACH_POINT x[e] = points[a * P + e];
        for (int64_t b = a + 1; b < r; b++)
            EACH_POINT x[e] -= s->root[b * r + a] * (nodes[b * P + e] - s->v[b]);
        EACH_POINT nodes[a * P + e] = x[e] = s->v[a] + x[e] * inverse;
        EACH_POINT logs[e] -= x[e] * x[e] / 2;
    }
}

#endif
