/* Sums over each person's rows, for growth mixtures. Person i has rows [start[i], start[i+1]). */
#ifndef LMX_MIXTURE_H
#define LMX_MIXTURE_H
#include <stdint.h>

/* out[g, i] = sum of A[row, g] B[row, g]. */
void lmx_mixture_distances(
    int64_t persons, const int64_t *start, int64_t classes,
    const double *A, const double *B,  /* (rows, classes) */
    double *out);                      /* (classes, persons) */

/* With r = root[g, i] on person i's rows:  scaled = r A,  and  weighted = r^2 B. */
void lmx_mixture_weigh(
    int64_t persons, const int64_t *start, int64_t classes,
    const double *root,                 /* (classes, persons) */
    const double *A, const double *B,   /* (rows, classes) */
    double *scaled, double *weighted);  /* (rows, classes) */

/* With M = [X P]:  sums[i] = M_i' s_i,  and  scaled = M with person i's rows times scale[i]. */
void lmx_mixture_directions(
    int64_t persons, const int64_t *start,
    int64_t p, const double *X,  /* (rows, p) */
    int64_t k, const double *P,  /* (rows, k) */
    const double *s,             /* (rows) */
    const double *scale,         /* (persons) */
    double *sums,                /* (persons, p + k) */
    double *scaled);             /* (rows, p + k) */

#endif
