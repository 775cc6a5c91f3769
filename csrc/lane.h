/* Eight columns of one row, handled as one vector. Wider matrices are cut into panels of lanes. */
#ifndef LMX_LANE_H
#define LMX_LANE_H
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define LANES 8

/* A lane is several parts that each fit a register. GCC would keep any wider vector in memory. */
#if defined(__GNUC__) && !defined(LMX_PLAIN_C)
#define INLINE static inline __attribute__((always_inline))
#ifdef __x86_64__
#define PART_SIZE 4
#else
#define PART_SIZE 2
#endif
typedef double lane_part __attribute__((vector_size(8 * PART_SIZE), aligned(8), may_alias));
typedef struct __attribute__((may_alias)) {
    lane_part parts[LANES / PART_SIZE];
} lane;
#define AT(x, e) ((x).parts[(unsigned)(e) / PART_SIZE][(unsigned)(e) % PART_SIZE])
#else
#define INLINE static inline
#define PART_SIZE 1
typedef struct {
    double parts[LANES];
} lane;
#define AT(x, e) ((x).parts[e])
#endif

INLINE lane lane_zero(void) {
    lane zero = {0};
    return zero;
}
INLINE lane lane_add(lane x, lane y) {
    for (int k = 0; k < LANES / PART_SIZE; k++) y.parts[k] += x.parts[k];
    return y;
}
INLINE lane lane_scale(double s, lane x) {
    for (int k = 0; k < LANES / PART_SIZE; k++) x.parts[k] *= s;
    return x;
}
/* Plain assignment moves a struct in short pieces, which then stall a wider load. */
#define lane_copy(x) lane_scale(1.0, x)
INLINE lane lane_axpy(double s, lane x, lane y) {
    for (int k = 0; k < LANES / PART_SIZE; k++) y.parts[k] += s * x.parts[k];
    return y;
}
INLINE lane lane_fma(lane x, lane y, lane z) {
    for (int k = 0; k < LANES / PART_SIZE; k++) z.parts[k] += x.parts[k] * y.parts[k];
    return z;
}

/* Where the loader can choose, a hot function is also built for AVX2 and AVX-512. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && \
    !defined(LMX_PLAIN_C)
#define WIDE __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define WIDE
#endif

INLINE double lane_sum(const lane *x) {
#if PART_SIZE == 4
    lane_part h = x->parts[0] + x->parts[1];
    return (h[0] + h[2]) + (h[1] + h[3]);
#else
    return ((AT(*x, 0) + AT(*x, 4)) + (AT(*x, 2) + AT(*x, 6))) +
           ((AT(*x, 1) + AT(*x, 5)) + (AT(*x, 3) + AT(*x, 7)));
#endif
}

INLINE double lane_dot(const lane *x, const lane *y) {
    lane product = lane_fma(*x, *y, lane_zero());
    return lane_sum(&product);
}

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t panels_of(int64_t width) { return (width + LANES - 1) / LANES; }

/* x'y over n doubles. */
INLINE double dot(const double *x, const double *y, int64_t n) {
    double sum = 0;
    int64_t i = 0;
    if (n >= LANES) {
        lane partial = lane_zero();
        for (; i + LANES <= n; i += LANES)
            partial = lane_fma(*(const lane *)(x + i), *(const lane *)(y + i), partial);
        sum = lane_sum(&partial);
    }
    for (; i < n; i++) sum += x[i] * y[i];
    return sum;
}

/* out[e] = the sum over n rows, `stride` apart, of q[e] x. Four sums at once fit the registers. */
INLINE void cross_panels(int64_t n, int64_t stride, const lane *q, const lane *x, lane *out) {
    for (int first = 0; first < LANES; first += 4) {
        lane sum[4] = {lane_zero(), lane_zero(), lane_zero(), lane_zero()};
        for (int64_t i = 0; i < n * stride; i += stride)
            for (int e = 0; e < 4; e++)
                sum[e] = lane_axpy(((const double *)(q + i))[first + e], x[i], sum[e]);
        for (int e = 0; e < 4; e++) out[first + e] = lane_copy(sum[e]);
    }
}

/* Panel p of rows [first, first + n) of a (rows, width) matrix. Elements past the width hold
 * the next row's numbers, so that one whole load serves; they must not enter a sum over lanes.
 */
INLINE void load_panel(const double *matrix, int64_t rows, int64_t width, int64_t p,
                       int64_t first, int64_t n, lane *x) {
    for (int64_t i = 0; i < n; i++) {
        int64_t at = (first + i) * width + p * LANES, left = rows * width - at;
        if (left >= LANES) {
            x[i] = lane_copy(*(const lane *)(matrix + at));
        } else {
            x[i] = lane_zero();
            memcpy(x + i, matrix + at, (size_t)left * sizeof(double));
        }
    }
}

/* Write panel p of n rows. A lone narrow panel is written whole, each row over the last's rest. */
INLINE void store_panel(const lane *x, int64_t n, int64_t width, int64_t p, double *matrix) {
    int64_t used = min64(LANES, width - p * LANES);
    for (int64_t i = 0; i < n; i++) {
        double *target = matrix + i * width + p * LANES;
        if (used == LANES || (p == 0 && (n - i) * width >= LANES))
            *(lane *)target = lane_copy(x[i]);
        else
            for (int64_t e = 0; e < used; e++) target[e] = AT(x[i], e);
    }
}

/* Zeroed lanes on a cache-line boundary. *memory is what to free; both are NULL on failure. */
INLINE lane *allocate_lanes(int64_t count, void **memory) {
    *memory = calloc((size_t)count + 1, sizeof(lane));
    if (!*memory) return NULL;
    return (lane *)((char *)*memory + (-(uintptr_t)*memory & (sizeof(lane) - 1)));
}

/* A (rows, width) matrix as zero-padded panels: out[p * rows + i]. */
INLINE void pad_panels(const double *matrix, int64_t rows, int64_t width, lane *out) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j++)
            AT(out[j / LANES * rows + i], j % LANES) = matrix[i * width + j];
}

#endif
