/* Sums over each person's rows, in one pass where NumPy's reduceat would need several. */
#include "../lane.h"
#include "mixture.h"

void lmx_mixture_distances(int64_t persons, const int64_t *start, int64_t classes,
                           const double *A, const double *B, double *out) {
    for (int64_t i = 0; i < persons; i++)
        for (int64_t g = 0; g < classes; g++) {
            double sum = 0;
            for (int64_t row = start[i]; row < start[i + 1]; row++)
                sum += A[row * classes + g] * B[row * classes + g];
            out[g * persons + i] = sum;
        }
}

void lmx_mixture_weigh(int64_t persons, const int64_t *start, int64_t classes, const double *root,
                       const double *A, const double *B, double *scaled, double *weighted) {
    for (int64_t i = 0; i < persons; i++)
        for (int64_t g = 0; g < classes; g++) {
            double r = root[g * persons + i];
            for (int64_t at = start[i] * classes + g; at < start[i + 1] * classes; at += classes)
                scaled[at] = r * A[at], weighted[at] = r * r * B[at];
        }
}

/* One person's n rows of one matrix. The rows of `scaled` are `spacing` apart. */
INLINE void gather(int64_t n, int64_t width, const double *restrict matrix,
                   const double *restrict s, double scale, double *restrict sums,
                   double *restrict scaled, int64_t spacing) {
    int64_t j = 0;
    for (; j + LANES <= width; j += LANES) {
        lane sum = lane_zero();
        for (int64_t row = 0; row < n; row++) {
            lane values = *(const lane *)(matrix + row * width + j);
            sum = lane_axpy(s[row], values, sum);
            *(lane *)(scaled + row * spacing + j) = lane_scale(scale, values);
        }
        *(lane *)(sums + j) = sum;
    }
    for (; j < width; j++) {
        double sum = 0;
        for (int64_t row = 0; row < n; row++) {
            sum += s[row] * matrix[row * width + j];
            scaled[row * spacing + j] = scale * matrix[row * width + j];
        }
        sums[j] = sum;
    }
}

WIDE static void directions(int64_t persons, const int64_t *start, int64_t p, const double *X,
                            int64_t k, const double *P, const double *s,
                            const double *scale, double *sums, double *scaled) {
    for (int64_t i = 0; i < persons; i++, sums += p + k) {
        int64_t top = start[i], n = start[i + 1] - top;
        double *out = scaled + top * (p + k);
        gather(n, p, X + top * p, s + top, scale[i], sums, out, p + k);
        gather(n, k, P + top * k, s + top, scale[i], sums + p, out + p, p + k);
    }
}

void lmx_mixture_directions(int64_t persons, const int64_t *start, int64_t p, const double *X,
                            int64_t k, const double *P, const double *s,
                            const double *scale, double *sums, double *scaled) {
    directions(persons, start, p, X, k, P, s, scale, sums, scaled);
}
