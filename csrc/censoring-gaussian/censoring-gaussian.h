/* The kernels of the censoring-gaussian plugin. */
#ifndef LMX_CENSORING_GAUSSIAN_H
#define LMX_CENSORING_GAUSSIAN_H
#include "censoring/censoring.h"

enum { LMX_PANEL = 16 };

/* What lmx_integrate gives for each row: means over its subject's posterior, with g the derivative
 * of the row's log likelihood in its standardized predictor. After these comes g v.
 */
enum lmx_row_mean {
    LMX_SLOPE,     /* g sqrt(w) */
    LMX_PULL,      /* g / sqrt(w) */
    LMX_BEND,      /* g' */
    LMX_IN_SCALE,  /* the derivative in the log of the row's scale */
    LMX_IN_KAPPA,
    LMX_RESIDUAL,  /* Z / sqrt(w) */
    LMX_ROW_MEANS
};

/* Subjects whose rows hold  lower <= (loading'v + Z) / sqrt(w) <= upper,  with v standard normal,
 * each Z from the law, and w either 1 or a gamma variable of mean 1.
 *
 * A rule is whole panels of points x, each with log(weight) + x'x / 2, for a standard normal mean.
 */
typedef struct {
    int64_t subjects, effects;
    const int64_t *start;         /* (subjects + 1) row offsets */
    const lmx_law *law;
    const double *lower, *upper;  /* (rows) */
    const double *loading;        /* (rows, effects) */
    const double *power;          /* (rows) multiplies a row's log likelihood; or NULL */
    double shape;                 /* of w, or 0 */
    const int64_t *panels;        /* (subjects, 2) its rule's first and end; equal skips it */
    const double *points;         /* (panels, effects + 1, LMX_PANEL) */
    double *mode;                 /* (subjects, effects) where the search starts, and then ends */
    double work;                  /* of the whole call, as in lmx_plan */
    int threads;
} lmx_bounded_subjects;

/* Each subject's integral, by its rule centred at the mode of v and scaled by the curvature there.
 * With a shape a, the log lacks the constant a log a - a - log Gamma(a).
 */
int lmx_integrate(
    const lmx_bounded_subjects *problem,
    double *by_subject,  /* (subjects, 3) the log; the means of log w - w + 1 and of 1 / w */
    double *by_row);     /* (LMX_ROW_MEANS + effects, rows), or NULL */

/* Clusters of such subjects, without w. Each has a standard normal u, which adds loading'u. */
typedef struct {
    int64_t clusters, effects;
    const lmx_bounded_subjects *subjects;
    const int64_t *members;  /* (subjects) cluster after cluster */
    const int64_t *start;    /* (clusters + 1) offsets in `members` */
    const double *loading;   /* (rows, effects) */
    const int64_t *panels;   /* these three as for subjects */
    const double *points;
    double *mode;
} lmx_clusters;

/* Each cluster's integral over u of the product of its subjects' integrals. */
int lmx_integrate_nested(
    const lmx_clusters *problem,
    double *by_cluster,  /* (clusters) the log */
    double *by_row);     /* zeros, to become the subjects' row means and then g u; or NULL */

/* Boxes of one dimension: P(s lower <= L z <= s upper), with z standard normal. s is 1, or the root
 * of a gamma variable of mean 1.
 */
typedef struct {
    int64_t boxes, dimension;
    const lmx_law *normal;
    const double *lower, *upper;  /* (boxes, dimension) */
    const double *root;           /* (boxes, dimension, dimension) L, lower triangular */
    const double *tilt;           /* (boxes, dimension) the mean of each z's proposal; the last 0 */
    const double *shape;          /* (boxes) of s^2; NULL for s = 1 */
    const double *proposal;       /* (boxes, 2) the centre and scale of a logistic log s^2 */
    const int64_t *points;        /* (boxes) in its lattice; 0 skips it */
    const double *generator;      /* (boxes, dimension) of that lattice */
    const double *shift;          /* (boxes, dimension) */
    double work;                  /* as in lmx_plan */
    int threads;
} lmx_boxes;

/* Genz's estimate, and that estimate's exact derivatives. With a shape a, the log lacks the
 * constant a log a - a - log Gamma(a).
 */
int lmx_box_probability(
    const lmx_boxes *problem,
    double *logs,     /* (boxes) */
    double *slopes);  /* (boxes, dimension + 2, dimension) in L, in lower and in upper; or NULL */

#endif
