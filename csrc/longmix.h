/* The kernels of longmix. cffi reads this file, so it holds declarations only.
 *
 * Arrays are row-major. Kernels keep no data between calls and never call back. Threads are
 * started and joined inside a call, over chunks that depend on the data alone and are summed in
 * order, so a result does not depend on the number of threads.
 */
#ifndef LONGMIX_H
#define LONGMIX_H
#include <stdint.h>

enum lmx_status { LMX_OK, LMX_INDEFINITE, LMX_NO_MEMORY };

/* The kernels that this thread calls from now on give up, with their outputs undefined, soon after
 * another thread has called lmx_stop on the same flag.
 */
void lmx_watch(int *flag);
void lmx_stop(int *flag);

/* ---- Rows ---------------------------------------------------------------------------------- */

/* Stable sort of rows by code, then by key. */
int lmx_sort_rows(
    int64_t rows, int64_t levels,
    const int32_t *code,  /* (rows) in [0, levels) */
    const double *key,    /* (rows) or NULL */
    int64_t *order,       /* (rows) */
    int64_t *start);      /* (levels + 1) */

/* Number the distinct blocks in order of appearance: equal length and equal keys. */
int lmx_match_blocks(
    int64_t blocks, int64_t width,
    const int64_t *start,  /* (blocks + 1) */
    const double *keys,    /* (rows, width) */
    int32_t *pattern);     /* (blocks) */

/* ---- Columns ------------------------------------------------------------------------------- */

/* A matrix read in place: entry (i, j) is weight[k] * column[j][k * stride[j]], k = order[i]. */
typedef struct {
    int64_t rows, width;
    const double **column;
    const int64_t *stride;
    const int64_t *order;  /* NULL: k = i */
    const double *weight;  /* NULL: 1 */
} lmx_columns;

/* out = columns * transform. */
int lmx_combine(
    const lmx_columns *columns, int64_t k,
    const double *transform,  /* (width, k) */
    double *out,              /* (rows, k) */
    int threads);

/* Rotate each cell's rows so that its first `lead` columns become a triangle. Those rows go to
 * `between`; what is orthogonal to them, pooled over cells, is reduced to the triangle `within`.
 * Cross-products are kept: C'C = between' between + within' within. With start = NULL there are
 * no cells, and `within` is the R of a QR factorization.
 */
int lmx_split(
    const lmx_columns *columns, int64_t cells, int64_t lead,
    const int64_t *start,  /* (cells + 1) or NULL */
    double *between,       /* (cells, lead, width) */
    double *within,        /* (width, width) */
    int threads);

/* out[i, first + j] = z_i' dG_j (sum of z_k u_k over the rows k of i's level). */
int lmx_random_products(
    int64_t rows, int64_t levels, int64_t q, int64_t tangents,
    const int32_t *level,  /* (rows) */
    const double *Z,       /* (rows, q) */
    const double *dG,      /* (tangents, q, q) */
    const double *u,       /* (rows) */
    int64_t first, int64_t width,
    double *out);          /* (rows, width) */

/* ---- The local step ------------------------------------------------------------------------ */

/* Numbers that depend on the parameters, with their derivatives. */
typedef struct {
    int64_t entries, tangents;
    const int32_t *index;  /* the entry of each row or pair; NULL: entry 0 */
    const double *value;   /* (1 + tangents, entries, width): the values, then each derivative */
} lmx_table;

/* One term of a block's covariance. With l = loading, and a >= b,
 *
 *   noise        V[a,a] = l_a row_a                                  row: width 1
 *   dense        V[a,b] = l_a row_a pair_ab row_b l_b                row, pair: width 1
 *   state space  V[a,b] = l_a h_a' A_a ... A_(b+1) v_b l_b           row: (h, v); pair: A
 *
 * Tangent j of either table belongs to parameter[j]. In a dense term the row's follow the pair's in
 * that list instead, and the pair's table is (entries, 1 + tangents), for neighbouring parameters.
 */
typedef struct {
    int64_t states;
    const int32_t *parameter;
    const double *loading;  /* (rows) or NULL */
    lmx_table row, pair;
} lmx_term;

/* A block-diagonal covariance V = noise + Z G Z' + serial terms, its factor V = L D L', and the
 * columns U of the global effects. Noise may be zero or negative.
 */
typedef struct {
    int64_t rows, blocks, longest, parameters;
    const int64_t *start;  /* (blocks + 1) */
    const double *count;   /* (blocks) multiplier of each log determinant, or NULL */

    lmx_term noise;
    int64_t q;
    const double *Z;  /* (rows, q) */
    const double *G;  /* (q, q) */
    int64_t terms;
    const lmx_term *term;

    /* Dense blocks. Neighbouring blocks of one pattern share V; pairs are packed by rows. */
    const int32_t *pattern;     /* (blocks); NULL selects the state-space form */
    const int64_t *pair_start;  /* (patterns + 1) */

    /* Dense: (pairs). State space, with s serial states: (rows, 1 + q + 2 s + s^2). */
    double *factor;

    /* Row i of U holds global_value[i, :] in the columns global_column[i, :]. */
    int64_t globals, per_row, widest;
    const int32_t *global_column;
    const double *global_value;
    const int32_t *member_start, *member;  /* the sorted columns that each block touches */
    const int32_t *upper_start, *upper;    /* the upper triangle of U' V^-1 U, by sorted rows */
    const int32_t *place;  /* where blocks are rows: each row's own triangle's places in `upper` */

    int threads;
} lmx_local;

/* Factor V. LMX_INDEFINITE unless D has as many negative entries as the noise, and no zero. */
int lmx_factor(const lmx_local *local, double *logdet /* (blocks) log |det V| */);

enum lmx_operation { LMX_WHITEN, LMX_SOLVE, LMX_COLOUR };

/* out = |D|^-1/2 L^-1 C, or V^-1 C, or L |D|^1/2 C. */
int lmx_apply(
    const lmx_local *local, int operation, int64_t k,
    const double *C,  /* (rows, k) */
    double *out);     /* (rows, k) */

/* out = [B C U]' V^-1 B, with B's width rounded up to a multiple of eight. */
int lmx_gram(
    const lmx_local *local,
    int64_t b, const double *B,  /* (rows, b) */
    int64_t c, const double *C,  /* (rows, c), c may be 0 */
    double *out);                /* (b + c + globals, padded b) */

/* The upper triangle of U' V^-1 U. */
int lmx_couple(const lmx_local *local, double *out);

/* The adjoint of  sum_blocks count log |det V| + tr(B' V^-1 B) + tr(S U' V^-1 U),  B = C F - U E.
 * With P its derivative in V, each block gives tr(P dV_j) for noise and serial parameters,
 * followed by Z' P Z.
 */
int lmx_adjoint(
    const lmx_local *local, int64_t c, int64_t k,
    const double *C,   /* (rows, c) */
    const double *F,   /* (c, k) */
    const double *E,   /* (globals, k) */
    const double *S,   /* on the pattern `upper` */
    int by_block,
    double *score,     /* (blocks or 1, parameters + q^2) */
    double *solved,    /* (rows) the first column of V^-1 B, or NULL */
    double *leverage); /* (rows) 1 - noise_i P_ii, computed without that difference, or NULL */

/* out[:, j] = dV_j u for noise and serial parameters; other columns become zero. */
int lmx_products(const lmx_local *local, const double *u, double *out /* (rows, parameters) */);

/* ---- The global step ----------------------------------------------------------------------- */

/* A Cholesky factor whose first `head` columns are sparse and whose others are dense. */
typedef struct {
    int64_t head;
    const int64_t *start;  /* (head + 1) */
    const int32_t *row;    /* sorted in each column, the diagonal first */
    const int64_t *base;   /* entry (i, j) of a dense column is value[base[j - head] + i] */
} lmx_sparse;

/* The pattern of a symmetric matrix: both triangles, row by row. */
typedef struct {
    int32_t n;
    const int32_t *start;  /* (n + 1) */
    const int32_t *index;
} lmx_graph;

/* An order (n) that keeps the factor sparse. Once every node is joined to a share `dense` of those
 * that remain, they follow in any order.
 */
int lmx_minimum_degree(const lmx_graph *A, double dense, int64_t *order);

/* How many entries each column of the factor has (n), in a time nearly linear in A's. */
int lmx_column_counts(const lmx_graph *A, int64_t *count);

/* Write the rows of each of the first `head` columns of the factor at start[j]. */
int lmx_symbolic(const lmx_graph *A, int64_t head, const int64_t *start, int32_t *row);

/* Factor the sparse columns in place, leaving their Schur complement in the dense ones. */
int lmx_eliminate(const lmx_sparse *L, double *value);

/* Given the inverse in the dense columns, fill in the inverse on the sparse columns' pattern. */
int lmx_takahashi(const lmx_sparse *L, const double *value, double *inverse);

/* The sparse columns' share of solving (L + shift I) x = b, or its transpose, in place. */
void lmx_substitute(
    const lmx_sparse *L, const double *value, double shift, int transpose,
    int64_t k, double *x /* (n, k) */);

#endif
