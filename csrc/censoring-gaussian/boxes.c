/* Normal probabilities of boxes, by Genz's separation of variables with Botev's tilting.
 *
 * Coordinate k lies within (a, b) = (s bounds - sum_j<k L_kj z_j) / L_kk - tilt. A point u of the
 * lattice picks  x = Phi^-1((1 - u) Phi(a) + u Phi(b))  and  z_k = x + tilt,  and gains the weight
 * (Phi(b) - Phi(a)) exp(-tilt x - tilt^2 / 2).  A backward sweep differentiates all of it.
 * The vector lanes run across the points.
 */
#include "censoring/law.h"
#include "longmix.h"
#include "panel.h"
#include "parallel.h"

#define EDGE 1e-12 /* keeps u off 0 and 1 */

/* For each coordinate and point: a and b, z, and the derivatives of the log weight and of x in a
 * and in b.
 */
enum { A, B, Z, LOG_IN_A, LOG_IN_B, X_IN_A, X_IN_B, Z_ADJOINT, KEPT };

typedef struct {
    const lmx_boxes *problem;
    double *logs, *slopes;
} job;

/* One of Halley's steps towards log Phi(x) = target. */
INLINE double halley(const lmx_law *normal, double x, double target) {
    tail t = tail_at(normal, 0, x);
    double step = (target - t.log) / t.hazard;
    return x + step / (1 - step * (x + t.hazard) / 2);
}

/* Phi^-1(exp(log_p)), in the lower half by symmetry. The start, Hastings's, errs by 3e-3. */
INLINE double quantile(const lmx_law *normal, double log_p) {
    double half = log_p + 0.6931471805599453;
    double target = by_sign(half, log_p, log_positive(at_least(1 - exponential(log_p), 1e-17)));
    double t = sqrt(-2 * target);
    double x = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t;
    return by_sign(half, 1, -1) * halley(normal, halley(normal, x, target), target);
}

/* Coordinate k on one panel. Where `closed` is 0, only the bound on the side of `side` is finite;
 * two finite ones are mirrored so that the difference is of lower tails.
 */
INLINE void advance(const lmx_law *restrict normal, int closed, int drawn, double side, double tilt,
                    const double *restrict uniform, double *restrict kept, double *restrict logs) {
    EACH_POINT {
        double a = kept[A * P + e], b = kept[B * P + e], test = closed ? a + b : -side;
        double low = by_sign(test, a, -b), high = by_sign(test, b, -a);
        tail close = tail_at(normal, 0, high), far = closed ? tail_at(normal, 0, low) : close;
        double lost = closed ? exponential(far.log - close.log) : 0, gain = 1 / (1 - lost);
        double at_low = far.hazard * lost * gain, at_high = close.hazard * gain;
        logs[e] += close.log + (closed ? log_positive(1 - lost) : 0);
        kept[LOG_IN_A * P + e] = -by_sign(test, at_low, at_high);
        kept[LOG_IN_B * P + e] = by_sign(test, at_high, at_low);
        double x = 0, in_low = 0, in_high = 0;
        if (drawn) {
            double u = by_sign(test, uniform[e], 1 - uniform[e]);
            x = quantile(normal, close.log + log_positive(lost + u * (1 - lost)));
            in_low = closed ? (1 - u) * exponential((x - low) * (x + low) / 2) : 0;
            in_high = u * exponential((x - high) * (x + high) / 2);
            x *= by_sign(test, 1, -1);
            logs[e] -= tilt * (x + tilt / 2);
        }
        kept[Z * P + e] = x + tilt, kept[Z_ADJOINT * P + e] = 0;
        kept[X_IN_A * P + e] = by_sign(test, in_low, in_high);
        kept[X_IN_B * P + e] = by_sign(test, in_high, in_low);
    }
}

/* Points first, first + 1, ... of a shifted lattice in one coordinate, folded by the tent map. */
INLINE void lattice(int64_t first, double step, double shift, double *restrict uniform) {
    EACH_POINT {
        double x = ((double)first + e) * step + shift, nearest = (x + 0x1.8p52) - 0x1.8p52;
        uniform[e] = EDGE + (2 - 4 * EDGE) * fabs(x - nearest);
    }
}

INLINE void forward(const lmx_boxes *problem, const lmx_law *normal, int64_t box, int64_t first,
                    const double *restrict stretch, double *kept, double *restrict logs) {
    int64_t d = problem->dimension;
    for (int64_t k = 0, at = box * d; k < d; k++, at++) {
        const double *row = problem->root + at * d;
        double *own = kept + k * KEPT * P, sum[P] = {0}, uniform[P], tilt = problem->tilt[at];
        int below = isfinite(problem->lower[at]), above = isfinite(problem->upper[at]);
        double lower = below ? problem->lower[at] : 0, upper = above ? problem->upper[at] : 0;
        for (int64_t j = 0; j < k; j++) EACH_POINT sum[e] += row[j] * kept[(j * KEPT + Z) * P + e];
        double inverse = 1 / row[k], side = above ? 1 : -1;
        EACH_POINT own[A * P + e] = (stretch[e] * lower - sum[e]) * inverse - tilt;
        EACH_POINT own[B * P + e] = (stretch[e] * upper - sum[e]) * inverse - tilt;
        lattice(first, problem->generator[at], problem->shift[at], uniform);
#define RUN(closed, drawn) advance(normal, closed, drawn, side, tilt, uniform, own, logs)
        if (k < d - 1)
            below && above ? RUN(1, 1) : RUN(0, 1);
        else
            below && above ? RUN(1, 0) : RUN(0, 0);
    }
}

/* Add each point's share times its log weight's derivatives to sums laid out as the slopes. */
INLINE void backward(const lmx_boxes *problem, int64_t box, const double *restrict shares,
                     const double *restrict stretch, double *kept, lane *sums) {
    int64_t d = problem->dimension;
    for (int64_t k = d - 1; k >= 0; k--) {
        const double *row = problem->root + (box * d + k) * d, *own = kept + k * KEPT * P;
        double tilt = problem->tilt[box * d + k], inverse = 1 / row[k];
        double in_a[P], in_b[P], in_sum[P], a[P], b[P];
        EACH_POINT {
            double in_x = own[Z_ADJOINT * P + e] - tilt * shares[e];
            in_a[e] = (shares[e] * own[LOG_IN_A * P + e] + in_x * own[X_IN_A * P + e]) * inverse;
            in_b[e] = (shares[e] * own[LOG_IN_B * P + e] + in_x * own[X_IN_B * P + e]) * inverse;
            in_sum[e] = -(in_a[e] + in_b[e]);
            a[e] = -(own[A * P + e] + tilt), b[e] = -(own[B * P + e] + tilt);
        }
        add_products(sums + k * d + k, 1, in_a, a), add_products(sums + k * d + k, 1, in_b, b);
        add_products(sums + d * d + k, 1, in_a, stretch);
        add_products(sums + (d + 1) * d + k, 1, in_b, stretch);
        for (int64_t j = 0; j < k; j++) {
            double *earlier = kept + j * KEPT * P, loading = row[j];
            add_products(sums + k * d + j, 1, in_sum, earlier + Z * P);
            EACH_POINT earlier[Z_ADJOINT * P + e] += loading * in_sum[e];
        }
    }
}

/* s from the lattice's last coordinate, and the log of its weight. */
INLINE void draw_scale(const lmx_boxes *problem, int64_t box, int64_t first,
                       double *restrict stretch, double *restrict logs) {
    int64_t at = (box + 1) * problem->dimension - 1;
    double uniform[P], shape = problem->shape[box];
    double centre = problem->proposal[2 * box], scale = problem->proposal[2 * box + 1];
    lattice(first, problem->generator[at], problem->shift[at], uniform);
    EACH_POINT {
        double up = log_positive(uniform[e]), down = log_positive(1 - uniform[e]);
        double t = -at_least(-centre - scale * (up - down), -40);
        stretch[e] = exponential(t / 2);
        logs[e] = shape * (t - (stretch[e] - 1) * (stretch[e] + 1));
        logs[e] += log_positive(scale) - up - down;
    }
}

WIDE static int estimate(const void *argument, int64_t from, int64_t to, double *unused) {
    (void)unused;
    const job *j = argument;
    const lmx_boxes *problem = j->problem;
    const lmx_law normal = *problem->normal;
    int64_t d = problem->dimension, size = j->slopes ? (d + 2) * d : 0;
    void *memory;
    lane *sums = allocate_lanes(size + d * KEPT * P / LANES, &memory);
    if (!sums) return LMX_NO_MEMORY;
    double *kept = (double *)(sums + size);
    for (int64_t box = from; box < to; box++) {
        int64_t points = problem->points[box];
        double peak = -INFINITY, total = 0;
        memset(sums, 0, (size_t)size * sizeof(lane));
        for (int64_t first = 0; first < points && !lmx_stopped(); first += P) {
            double logs[P] = {0}, stretch[P], top = -INFINITY;
            EACH_POINT stretch[e] = 1;
            if (problem->shape) draw_scale(problem, box, first, stretch, logs);
            forward(problem, &normal, box, first, stretch, kept, logs);
            for (int64_t e = points - first; e < P; e++) logs[e] = -1e300;
            EACH_POINT top = logs[e] > top ? logs[e] : top;
            if (top > peak + 50) {
                double shrink = exponential(peak - top);
                peak = top, total *= shrink;
                for (int64_t k = 0; k < size; k++) sums[k] = lane_scale(shrink, sums[k]);
            }
            EACH_POINT logs[e] = exponential(logs[e] - peak);
            EACH_POINT total += logs[e];
            if (!size) continue;
            backward(problem, box, logs, stretch, kept, sums);
        }
        if (!points) continue;
        j->logs[box] = peak + log(total / (double)points);
        for (int64_t k = 0; k < size; k++) j->slopes[box * size + k] = lane_sum(sums + k) / total;
    }
    free(memory);
    return LMX_OK;
}

int lmx_box_probability(const lmx_boxes *problem, double *logs, double *slopes) {
    job j = {problem, logs, slopes};
    lmx_plan plan = {.units = problem->boxes, .work = problem->work, .threads = problem->threads};
    return lmx_parallel(plan, estimate, &j, NULL);
}
