/* Eight responses at a time, one in each lane. With M = [X y]' V^-1 [X y] = L L', and per subject
 *
 *     A = R' V^-1 R,   C = R' V^-1 [X y] L^-T,   S = C diag(reml, ..., reml, m) C',
 *
 * the deviance's derivatives along changes D and E of G = T T' are
 *
 *     sum tr D (A - S)   and   sum tr D A E (2 S - A) - <N_D, N_E>,   where N_D = sum C' D C.
 *
 * In that last product the entries of the response's row and column count m times, the others reml.
 */
#include <math.h>

#include "../lane.h"
#include "../longmix.h"
#include "../parallel.h"
#include "many.h"

#define FOR(i, n) for (int64_t i = 0; i < (n); i++)
#define lane_mul(x, y) lane_fma(x, y, lane_zero())

typedef struct {
    const lmx_many *model;
    int64_t n, contrasts;
    const int64_t *which;
    const double *theta, *weights;
    double *deviance, *squares, *gradient, *hessian, *estimate, *variance, *slopes;
} job;

/* With w = p + 1. */
typedef struct {
    int64_t first;                     /* of the n responses */
    const double *y[LANES];
    lane *T, *H, *V, *A, *S, *adjoint; /* (q, q) */
    lane *rows;                        /* (q + w, q): the columns of [R X y], whitened */
    lane *M;                           /* (w, w) */
    lane *C;                           /* (q, w) */
    lane *pairs;                       /* (q, q, q, q): sum of A (x) (2 S - A) */
    lane *outer;                       /* (q w, q w): sum of vec C vec C', lower triangle */
    lane *D, *N;                       /* (k, q, q) and (k, w, w) */
} work;

INLINE lane all(double value) {
    lane x = lane_zero();
    FOR(k, LANES / PART_SIZE) x.parts[k] += value;
    return x;
}

INLINE lane reciprocal(lane x) {
    FOR(k, LANES / PART_SIZE) x.parts[k] = 1 / x.parts[k];
    return x;
}

INLINE lane inner(const lane *x, const lane *y, int64_t n) {
    lane sum = lane_zero();
    FOR(i, n) sum = lane_fma(x[i], y[i], sum);
    return sum;
}

/* The lower Cholesky factor in place, with the reciprocals of its diagonal. */
INLINE void factor(lane *a, int64_t n) {
    FOR(i, n) FOR(j, i + 1) {
        lane x = lane_axpy(-1.0, inner(a + i * n, a + j * n, j), a[i * n + j]);
        double *entries = (double *)(a + i * n + j); /* a loop over these becomes vector code */
        a[i * n + j] = j < i ? lane_mul(x, a[j * n + j]) : lane_copy(x);
        if (j == i) FOR(e, LANES) entries[e] = 1 / sqrt(entries[e]);
    }
}

/* x <- L^-1 x, for the leading n rows of a factor whose rows are `width` apart. */
INLINE void forward(const lane *l, int64_t width, int64_t n, lane *x) {
    FOR(i, n) x[i] = lane_mul(lane_axpy(-1.0, inner(l + i * width, x, i), x[i]), l[i * width + i]);
}

INLINE void put(const job *j, const work *s, lane x, double *row) {
    FOR(e, min64(LANES, j->n - s->first)) row[s->first + e] = AT(x, e);
}

/* Asked once in 256 subjects. The caller then discards the results. */
INLINE int stopped(int64_t subject) { return subject % 256 == 255 && lmx_stopped(); }

/* Factor subject i's covariance, and whiten its columns from `from` on. */
INLINE void whiten(const lmx_many *model, work *s, int64_t q, int64_t i, int64_t from) {
    int64_t p = model->p;
    const double *R = model->R + i * q * q, *X = model->X + i * q * p;
    FOR(a, q) FOR(b, q) {
        lane sum = lane_zero();
        FOR(c, q) sum = lane_axpy(R[a * q + c], s->T[c * q + b], sum);
        s->H[a * q + b] = sum;
    }
    FOR(a, q) FOR(b, a + 1)
        s->V[a * q + b] = lane_add(all(a == b), inner(s->H + a * q, s->H + b * q, q));
    factor(s->V, q);
    FOR(a, q) {
        FOR(c, q) s->rows[c * q + a] = all(R[a * q + c]);
        FOR(c, p) s->rows[(q + c) * q + a] = all(X[a * p + c]);
        lane y = lane_zero();
        FOR(e, LANES) AT(y, e) = s->y[e][i * q + a];
        s->rows[(q + p) * q + a] = y;
    }
    for (int64_t c = from; c <= q + p; c++) forward(s->V, q, q, s->rows + c * q);
}

/* Add up and factor M. */
INLINE void deviance(const job *j, work *s, int64_t q) {
    const lmx_many *model = j->model;
    int64_t p = model->p, w = p + 1;
    const lane *columns = s->rows + q * q;
    lane product = all(1), logs = lane_zero();
    FOR(i, model->subjects) {
        if (stopped(i)) return;
        whiten(model, s, q, i, q);
        FOR(a, w) FOR(b, a + 1)
            s->M[a * w + b] = lane_add(s->M[a * w + b], inner(columns + a * q, columns + b * q, q));
        FOR(a, q) product = lane_mul(product, s->V[a * q + a]);
        FOR(e, LANES) if (AT(product, e) < 1e-150) {
            AT(logs, e) += log(AT(product, e));
            AT(product, e) = 1;
        }
    }
    factor(s->M, w);
    lane last = s->M[w * w - 1];
    FOR(e, LANES) {
        AT(logs, e) += log(AT(product, e)) + model->m * log(AT(last, e));
        FOR(a, model->reml ? p : 0) AT(logs, e) += log(AT(s->M[a * w + a], e));
    }
    put(j, s, lane_scale(-2.0, logs), j->deviance);
    put(j, s, reciprocal(lane_mul(last, last)), j->squares);
}

/* Add up `adjoint`, `pairs` and `outer`. */
INLINE void moments(const lmx_many *model, work *s, int64_t q) {
    int64_t p = model->p, w = p + 1;
    FOR(i, model->subjects) {
        if (stopped(i)) return;
        whiten(model, s, q, i, 0);
        FOR(a, q) {
            FOR(b, q) s->A[a * q + b] = inner(s->rows + a * q, s->rows + b * q, q);
            FOR(c, w) s->C[a * w + c] = inner(s->rows + a * q, s->rows + (q + c) * q, q);
            forward(s->M, w, w, s->C + a * w);
        }
        FOR(a, q) FOR(b, q) {
            lane S = lane_axpy(model->m, lane_mul(s->C[a * w + p], s->C[b * w + p]),
                               inner(s->C + a * w, s->C + b * w, model->reml ? p : 0));
            lane gap = lane_axpy(-1.0, S, s->A[a * q + b]);
            s->adjoint[a * q + b] = lane_add(s->adjoint[a * q + b], gap);
            s->S[a * q + b] = lane_axpy(-1.0, gap, S); /* 2 S - A */
        }
        FOR(a, q * q) FOR(b, q * q)
            s->pairs[a * q * q + b] = lane_fma(s->A[a], s->S[b], s->pairs[a * q * q + b]);
        FOR(a, q * w) FOR(b, a + 1)
            s->outer[a * q * w + b] = lane_fma(s->C[a], s->C[b], s->outer[a * q * w + b]);
    }
}

INLINE void derivatives(const job *j, work *s, int64_t q) {
    const lmx_many *model = j->model;
    int64_t p = model->p, w = p + 1, k = model->k, qq = q * q;
    FOR(u, k) {
        const double *own = model->directions + u * qq;
        lane *D = s->D + u * qq, *N = s->N + u * w * w, *through = s->H;
        FOR(a, q) FOR(b, q) FOR(c, q) {
            lane sum = lane_axpy(own[a * q + c], s->T[b * q + c], D[a * q + b]);
            D[a * q + b] = lane_axpy(own[b * q + c], s->T[a * q + c], sum);
        }
        put(j, s, inner(D, s->adjoint, qq), j->gradient + u * j->n);
        FOR(a, q) FOR(b, q) FOR(c, w) FOR(d, w) {
            int64_t row = max64(a * w + c, b * w + d), column = min64(a * w + c, b * w + d);
            N[c * w + d] = lane_fma(D[a * q + b], s->outer[row * q * w + column], N[c * w + d]);
        }
        FOR(b, q) FOR(c, q) {
            lane sum = lane_zero();
            FOR(a, q) FOR(d, q)
                sum = lane_fma(D[d * q + a], s->pairs[(a * q + b) * qq + c * q + d], sum);
            through[b * q + c] = sum;
        }
        FOR(v, u + 1) {
            const double *other = model->directions + v * qq;
            const lane *O = s->N + v * w * w;
            lane sum = inner(through, s->D + v * qq, qq);
            FOR(c, w) FOR(d, w) {
                double weight = c == p || d == p ? model->m : model->reml;
                sum = lane_axpy(-weight, lane_mul(N[c * w + d], O[c * w + d]), sum);
            }
            FOR(a, q) FOR(b, q) /* G's own second derivative */
                sum = lane_axpy(2 * dot(own + a * q, other + b * q, q), s->adjoint[a * q + b], sum);
            put(j, s, sum, j->hessian + (u * k + v) * j->n);
            put(j, s, sum, j->hessian + (v * k + u) * j->n);
        }
    }
}

/* With z = L^-1 weights, a variance is z'z squares / m; its first factor changes by z'N z. */
INLINE void contrasts(const job *j, work *s) {
    int64_t p = j->model->p, w = p + 1;
    lane *z = s->C, last = s->M[w * w - 1];
    lane scale = reciprocal(lane_scale(j->model->m, lane_mul(last, last)));
    FOR(c, j->contrasts) {
        FOR(a, p) z[a] = all(j->weights[c * p + a]);
        forward(s->M, w, p, z);
        lane size = inner(z, z, p), inverse = reciprocal(size);
        put(j, s, inner(z, s->M + p * w, p), j->estimate + c * j->n);
        put(j, s, lane_mul(size, scale), j->variance + c * j->n);
        FOR(u, j->model->k) {
            const lane *N = s->N + u * w * w;
            lane change = lane_zero();
            FOR(a, p) change = lane_fma(z[a], inner(N + a * w, z, p), change);
            put(j, s, lane_fma(change, inverse, lane_scale(-1.0, N[w * w - 1])),
                j->slopes + (u * j->contrasts + c) * j->n);
        }
    }
}

/* Spare lanes repeat the last response. */
INLINE void load(const job *j, work *s, int64_t q) {
    const lmx_many *model = j->model;
    int64_t p = model->p, w = p + 1;
    FOR(a, p) FOR(b, a + 1) s->M[a * w + b] = all(model->within_xx[a * p + b]);
    FOR(e, LANES) {
        int64_t at = min64(s->first + e, j->n - 1), response = j->which[at];
        s->y[e] = model->y + response * model->subjects * q;
        FOR(a, w) AT(s->M[p * w + a], e) = model->within_y[response * w + a];
        FOR(u, model->k) FOR(a, q * q)
            AT(s->T[a], e) += j->theta[u * j->n + at] * model->directions[u * q * q + a];
    }
}

WIDE static int panels(const void *given, int64_t first, int64_t last, double *unused) {
    const job *j = given;
    int64_t q = j->model->q, qq = q * q, w = j->model->p + 1, k = j->model->k, total = 0;
    work s;
    struct {
        lane **array;
        int64_t size;
    } parts[] = {{&s.T, qq},        {&s.H, qq},       {&s.V, qq},
                 {&s.A, qq},        {&s.S, qq},       {&s.adjoint, qq},
                 {&s.M, w * w},     {&s.D, k * qq},   {&s.N, k * w * w},
                 {&s.pairs, qq * qq}, {&s.outer, qq * w * w},
                 {&s.rows, (q + w) * q}, {&s.C, max64(q, 1) * w}};
    int64_t count = (int64_t)(sizeof parts / sizeof *parts);
    FOR(i, count) total += parts[i].size;
    void *memory;
    lane *lanes = allocate_lanes(total, &memory), *next = lanes;
    if (!lanes) return LMX_NO_MEMORY;
    FOR(i, count) *parts[i].array = next, next += parts[i].size;

    for (s.first = first * LANES; s.first < last * LANES; s.first += LANES) {
        memset(lanes, 0, (size_t)total * sizeof(lane));
        load(j, &s, q);
        if (q == 1) deviance(j, &s, 1), moments(j->model, &s, 1);
        else if (q == 2) deviance(j, &s, 2), moments(j->model, &s, 2);
        else deviance(j, &s, q), moments(j->model, &s, q);
        derivatives(j, &s, q);
        contrasts(j, &s);
    }
    free(memory);
    (void)unused;
    return LMX_OK;
}

int lmx_many_evaluate(const lmx_many *model, int64_t n, const int64_t *which, const double *theta,
                      double *deviance, double *squares, double *gradient, double *hessian,
                      int64_t contrasts, const double *weights, double *estimate, double *variance,
                      double *slopes, int threads) {
    job j = {model,   n,        contrasts, which,    theta,    weights, deviance,
             squares, gradient, hessian,   estimate, variance, slopes};
    double width = (double)(model->q * (model->q + model->p + 1));
    lmx_plan plan = {.units = panels_of(n), .threads = threads};
    plan.work = (double)plan.units * (double)(model->subjects + model->k) * (40 + width * width);
    return lmx_parallel(plan, panels, &j, NULL);
}
