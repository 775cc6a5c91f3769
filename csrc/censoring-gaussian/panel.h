/* What the kernels of this plugin share. Their vector lanes run across a panel of points. */
#ifndef LMX_CENSORED_PANEL_H
#define LMX_CENSORED_PANEL_H
#include "censoring-gaussian.h"
#include "lane.h"

#define P LMX_PANEL
#define EACH_POINT for (int e = 0; e < P; e++)

/* Add scale x y, for a panel of each, to a lane of partial sums. */
INLINE void add_products(lane *sum, double scale, const double *x, const double *y) {
    const lane *left = (const lane *)x, *right = (const lane *)y;
    lane both = lane_fma(left[0], right[0], lane_fma(left[1], right[1], lane_zero()));
    *sum = lane_axpy(scale, both, *sum);
}

/* As lmx_integrate, in this thread, for the subjects members[first], ..., members[last - 1]. With
 * NULL for `members`, those are their own numbers.
 */
int integrate_subjects(const lmx_bounded_subjects *problem, const int64_t *members, int64_t first,
                       int64_t last, double *by_subject, double *by_row);

#endif
