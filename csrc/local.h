/* What the local step asks of a form of the block covariance: dense or state space.
 *
 * Work goes by tiles: a run of whole blocks, short enough to stay in cache. A panel of a tile is
 * one lane per row.
 */
#ifndef LMX_LOCAL_H
#define LMX_LOCAL_H
#include <math.h>

#include "lane.h"
#include "longmix.h"

#define TILE 128
#define SINGULAR 1e-15 /* a pivot this small, against its diagonal entry, is rounding */

typedef struct {
    const lmx_local *local;
    int64_t first, last;  /* blocks */
    int64_t top, rows;    /* the first row, and how many */
    int64_t capacity;     /* the most rows of any tile: the spacing of panels */
    double *work;         /* the form's own; it survives from tile to tile */
    int64_t cached;       /* the pattern whose derived arrays are in `work` */
} lmx_tile;

/* Where an adjoint goes. Block b adds to score + b * spacing: parameters, then Z' P Z. */
typedef struct {
    double *score;
    int64_t spacing;
    double *leverage;
    double *pooled; /* or NULL: see lmx_pooled_entries */
} lmx_sink;

enum lmx_purpose { FOR_SWEEPS, FOR_ADJOINT, FOR_POOLING, FOR_PRODUCTS };

typedef struct {
    int64_t (*work_size)(const lmx_local *, int64_t capacity, enum lmx_purpose);
    int (*factor)(lmx_tile *, double *logdet);
    void (*inverse_pivots)(const lmx_tile *, double *out);
    void (*forward)(lmx_tile *, lane *x);   /* x <- L^-1 x */
    void (*backward)(lmx_tile *, lane *x);  /* x <- L^-T x */
    void (*colour)(lmx_tile *, lane *x);    /* x <- L x */
    /* The adjoint of count log |det V| + tr(x' V^-1 x); x <- V^-1 x. */
    void (*adjoint)(lmx_tile *, lane *x, int64_t panels, const lmx_sink *);
    /* Add dV_j u of the serial terms to column j of x. */
    void (*products)(lmx_tile *, const double *u, lane *x);
} lmx_form;

extern const lmx_form lmx_dense_form;

/* Where many dense blocks share few pairs of times, the adjoints of those pairs' correlations are
 * summed over the blocks, and meet the derivatives once. This gives their number, or else 0.
 */
int64_t lmx_pooled_entries(const lmx_local *);
void lmx_score_pooled(const lmx_local *, const double *pooled, double *score);

const lmx_form *lmx_state_space_form(const lmx_local *local);

/* Where every block is one row with noise alone, diagonal.c does without a form. */
INLINE int is_diagonal(const lmx_local *local) {
    return local->longest == 1 && local->blocks == local->rows && !local->q && !local->terms &&
           !local->pattern;
}

int lmx_diagonal_factor(const lmx_local *, double *logdet);
void lmx_diagonal_apply(const lmx_local *, int operation, int64_t k, const double *C, double *out);
int lmx_diagonal_couple(const lmx_local *, double *out);
int lmx_diagonal_adjoint(const lmx_local *, int64_t c, int64_t panels, const double *C,
                         const lane *F, const lane *E, const double *S, const lmx_sink *,
                         double *solved);

/* The power of D that an operation takes, from an entry of D^-1. */
INLINE double pivot_scale(double inverse, int operation) {
    if (operation == LMX_SOLVE) return inverse;
    return operation == LMX_WHITEN ? sqrt(fabs(inverse)) : 1 / sqrt(fabs(inverse));
}

/* A row of one panel of B = C F - U E. */
INLINE void mix_row(const lmx_local *local, int64_t row, int64_t c, const double *C, const lane *F,
                    const lane *E, lane *out) {
    lane mixed = lane_zero();
    int64_t e = 0;
    if (c >= LANES) { /* four sums, so that none waits for the last */
        lane sum[4] = {mixed, mixed, mixed, mixed};
        for (; e + 4 <= c; e += 4)
            for (int u = 0; u < 4; u++) sum[u] = lane_axpy(C[row * c + e + u], F[e + u], sum[u]);
        mixed = lane_add(lane_add(sum[0], sum[1]), lane_add(sum[2], sum[3]));
    }
    for (; e < c; e++) mixed = lane_axpy(C[row * c + e], F[e], mixed);
    for (int64_t at = row * local->per_row; at < (row + 1) * local->per_row; at++)
        mixed = lane_axpy(-local->global_value[at], E[local->global_column[at]], mixed);
    *out = mixed;
}

/* The entry of a row or pair; its derivative j lies (1 + j) * entries * width further on. */
INLINE const double *entry_of(const lmx_table *table, int64_t at, int64_t width) {
    return table->value + (table->index ? table->index[at] : 0) * width;
}

INLINE double loading_of(const lmx_term *term, int64_t row) {
    return term->loading ? term->loading[row] : 1;
}

INLINE double noise_of(const lmx_local *local, int64_t row) {
    return loading_of(&local->noise, row) * *entry_of(&local->noise.row, row, 1);
}

/* The derivative of a row's noise in the noise's j-th parameter. */
INLINE double noise_tangent(const lmx_local *local, int64_t row, int64_t j) {
    const lmx_table *table = &local->noise.row;
    return loading_of(&local->noise, row) * entry_of(table, row, 1)[(1 + j) * table->entries];
}

INLINE void score_noise(const lmx_local *local, int64_t row, double adjoint, double *score) {
    for (int64_t j = 0; j < local->noise.row.tangents; j++)
        score[local->noise.parameter[j]] += adjoint * noise_tangent(local, row, j);
}

INLINE double *element_of(lane *x, int64_t capacity, int64_t row, int64_t column) {
    return (double *)(x + column / LANES * capacity + row) + column % LANES;
}

/* A block's pivots: their product, with one logarithm at the end, and their inertia. */
typedef struct {
    double product, log;
    int64_t surplus; /* negative pivots less negative noise variances */
    int singular;
} lmx_pivots;

INLINE void add_pivot(lmx_pivots *pivots, double pivot, double diagonal, double noise) {
    pivots->singular |= !(fabs(pivot) > SINGULAR * fabs(diagonal));
    pivots->surplus += (pivot < 0) - (noise < 0);
    pivots->product *= fabs(pivot);
    if (pivots->product > 1e100 || pivots->product < 1e-100) {
        pivots->log += log(pivots->product);
        pivots->product = 1;
    }
}

INLINE int close_pivots(const lmx_pivots *pivots, double *logdet) {
    *logdet = pivots->log + log(pivots->product);
    return pivots->singular || pivots->surplus ? LMX_INDEFINITE : LMX_OK;
}

#endif
