/* The sparse columns of a Cholesky factor: elimination, substitution and the selected inverse.
 *
 * The rows of a column form a clique: if rows a <= b are in column j, then row b is in column a.
 * So one merge of two sorted lists finds every entry that a step touches.
 */
#include <math.h>

#include "lane.h"
#include "longmix.h"
#include "parallel.h"

int lmx_eliminate(const lmx_sparse *L, double *value) {
    const int32_t *row = L->row;
    for (int64_t j = 0; j < L->head && !lmx_stopped(); j++) {
        int64_t top = L->start[j], end = L->start[j + 1];
        if (!(value[top] > 0)) return LMX_INDEFINITE;
        value[top] = sqrt(value[top]);
        for (int64_t a = top + 1; a < end; a++) value[a] /= value[top];
        for (int64_t a = top + 1; a < end; a++) { /* A(b, a) -= L(b, j) L(a, j) */
            double multiplier = value[a];
            if (row[a] >= L->head) {
                int64_t base = L->base[row[a] - L->head];
                for (int64_t b = a; b < end; b++) value[base + row[b]] -= multiplier * value[b];
            } else {
                for (int64_t b = a, at = L->start[row[a]]; b < end; at++)
                    if (row[at] == row[b]) value[at] -= multiplier * value[b++];
            }
        }
    }
    return LMX_OK;
}

/* With S the inverse and l = L(below, j) / L(j, j):  S(below, j) = -S(below, below) l  and
 * S(j, j) = 1 / L(j, j)^2 - l' S(below, j).
 */
int lmx_takahashi(const lmx_sparse *L, const double *value, double *inverse) {
    const int32_t *row = L->row;
    for (int64_t j = L->head; j-- && !lmx_stopped();) {
        int64_t top = L->start[j], end = L->start[j + 1];
        for (int64_t a = top; a < end; a++) inverse[a] = 0;
        for (int64_t a = top + 1; a < end; a++) {
            int dense = row[a] >= L->head;
            int64_t base = dense ? L->base[row[a] - L->head] : 0;
            int64_t at = dense ? base + row[a] : L->start[row[a]];
            double own = value[a], sum = inverse[at] * own;
            for (int64_t b = a + 1; b < end; b++) {
                if (dense) at = base + row[b];
                else while (row[at] != row[b]) at++;
                sum += inverse[at] * value[b];
                inverse[b] += inverse[at] * own;
            }
            inverse[a] += sum;
        }
        double reciprocal = 1 / value[top], diagonal = reciprocal;
        for (int64_t a = top + 1; a < end; a++) {
            inverse[a] *= -reciprocal;
            diagonal -= value[a] * inverse[a];
        }
        inverse[top] = diagonal * reciprocal;
    }
    return LMX_OK;
}

INLINE void substitute(const lmx_sparse *L, const double *value, double shift, int transpose,
                       int64_t k, double *x) {
    for (int64_t step = 0; step < L->head; step++) {
        int64_t j = transpose ? L->head - 1 - step : step, top = L->start[j];
        double *restrict own = x + j * k, reciprocal = 1 / (value[top] + shift);
        for (int64_t e = 0; !transpose && e < k; e++) own[e] *= reciprocal;
        for (int64_t a = top + 1; a < L->start[j + 1]; a++) {
            double *restrict other = x + L->row[a] * k;
            if (transpose) for (int64_t e = 0; e < k; e++) own[e] -= value[a] * other[e];
            else for (int64_t e = 0; e < k; e++) other[e] -= value[a] * own[e];
        }
        for (int64_t e = 0; transpose && e < k; e++) own[e] *= reciprocal;
    }
}

void lmx_substitute(const lmx_sparse *L, const double *value, double shift, int transpose,
                    int64_t k, double *x) {
    if (k != 1) substitute(L, value, shift, transpose, k, x);
    else if (transpose) substitute(L, value, shift, 1, 1, x);
    else substitute(L, value, shift, 0, 1, x);
}
