/* Products of a vector with the derivatives Z dG Z' of one grouping factor's covariance. */
#include "lane.h"
#include "longmix.h"

INLINE void sum_by_level(int64_t rows, int64_t q, const int32_t *level, const double *Z,
                         const double *u, double *restrict total) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t a = 0; a < q; a++) total[level[i] * q + a] += Z[i * q + a] * u[i];
}

/* The sum of weight[a] x[a * spacing]. */
INLINE lane combined(const double *weight, const lane *x, int64_t n, int64_t spacing) {
    lane sum = lane_zero();
    for (int64_t a = 0; a < n; a++) sum = lane_axpy(weight[a], x[a * spacing], sum);
    return sum;
}

/* For one or two effects. */
INLINE void products(int64_t rows, int64_t q, int64_t tangents, const int32_t *level,
                     const double *Z, const double *dG, const double *u, int64_t width,
                     double *restrict out, double *restrict total) {
    double mixed[6] = {0};
    sum_by_level(rows, q, level, Z, u, total);
    for (int64_t i = 0; i < rows; i++) {
        if (!i || level[i] != level[i - 1])
            for (int64_t ja = 0; ja < tangents * q; ja++)
                mixed[ja] = dot(dG + ja * q, total + level[i] * q, q);
        for (int64_t j = 0; j < tangents; j++) /* added, since factors may share a variance */
            out[i * width + j] += dot(Z + i * q, mixed + j * q, q);
    }
}

/* The same with the tangents across the lanes. Entry ab of all dG is at by_entry[ab * panels]. */
INLINE void many_products(int64_t rows, int64_t q, int64_t tangents, const int32_t *level,
                          const double *Z, const double *dG, const double *total, int64_t width,
                          double *restrict out, lane *by_entry) {
    int64_t panels = panels_of(tangents);
    lane *mixed = by_entry + q * q * panels;
    for (int64_t j = 0; j < tangents; j++)
        for (int64_t ab = 0; ab < q * q; ab++)
            AT(by_entry[ab * panels + j / LANES], j % LANES) = dG[j * q * q + ab];
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t a = 0; a < q && (!i || level[i] != level[i - 1]); a++)
            for (int64_t p = 0; p < panels; p++)
                mixed[a * panels + p] =
                    combined(total + level[i] * q, by_entry + a * q * panels + p, q, panels);
        for (int64_t p = 0; p < panels; p++) {
            lane sum = combined(Z + i * q, mixed + p, q, panels);
            double *own = out + i * width + p * LANES;
            if ((p + 1) * LANES <= tangents) *(lane *)own = lane_add(*(lane *)own, sum);
            else for (int64_t e = 0; e < tangents % LANES; e++) own[e] += AT(sum, e);
        }
    }
}

WIDE static void dispatch(int64_t rows, int64_t q, int64_t tangents, const int32_t *level,
                          const double *Z, const double *dG, const double *u, int64_t width,
                          double *out, double *total, lane *work) {
    if (q == 1 && tangents == 1) products(rows, 1, 1, level, Z, dG, u, width, out, total);
    else if (q == 2 && tangents == 3) products(rows, 2, 3, level, Z, dG, u, width, out, total);
    else {
        sum_by_level(rows, q, level, Z, u, total);
        many_products(rows, q, tangents, level, Z, dG, total, width, out, work);
    }
}

int lmx_random_products(int64_t rows, int64_t levels, int64_t q, int64_t tangents,
                        const int32_t *level, const double *Z, const double *dG, const double *u,
                        int64_t first, int64_t width, double *out) {
    void *memory;
    int64_t totals = panels_of(levels * q);
    lane *total = allocate_lanes(totals + (q + 1) * q * panels_of(tangents), &memory);
    if (!total) return LMX_NO_MEMORY;
    dispatch(rows, q, tangents, level, Z, dG, u, width, out + first, (double *)total,
             total + totals);
    free(memory);
    return LMX_OK;
}
