/* Adaptive quadrature over each cluster's effects u. At every node the cluster's subjects are
 * independent, and are integrated by their own rules, so the cost is linear in the rows.
 */
#include "censoring/branchless.h"
#include "longmix.h"
#include "mode.h"
#include "parallel.h"

#define AT_MODE 1e-4 /* the Newton decrement */
#define SLACK 0.1    /* more than the subjects' rules can make a value differ from its slopes */
#define NUDGE 1e-2   /* of the differences that give the curvature, in the least posterior SD */

/* The arrays have room for all rows or subjects. No two clusters touch the same entries. */
typedef struct {
    const lmx_clusters *problem;
    int64_t rows;
    double *by_cluster, *by_row;
    double *lower, *upper;        /* the bounds less the effects of a node */
    double *at_node, *by_subject; /* the subjects' results there */
} job;

typedef struct {
    search mode; /* first, so that `expand` can find the rest */
    const job *j;
    int64_t first, last;   /* in `members` */
    double *point, *above; /* (r), and (2 r): a gradient, then that at the centre */
    int status;
} cluster;

#define EACH_ROW(c, i)                                                                     \
    for (int64_t m = (c)->first; m < (c)->last; m++)                                       \
        for (int64_t subject = (c)->j->problem->members[m],                                \
                     i = (c)->j->problem->subjects->start[subject];                        \
             i < (c)->j->problem->subjects->start[subject + 1]; i++)

/* The cluster's log likelihood given u. With `means`, its rows' means go to `at_node`. */
static double given(cluster *c, const double *u, int means) {
    const job *j = c->j;
    lmx_bounded_subjects moved = *j->problem->subjects;
    EACH_ROW(c, i) {
        double shift = dot(j->problem->loading + i * c->mode.r, u, c->mode.r);
        j->lower[i] = moved.lower[i] - shift, j->upper[i] = moved.upper[i] - shift;
    }
    moved.lower = j->lower, moved.upper = j->upper;
    if (!c->status)
        c->status = integrate_subjects(&moved, j->problem->members, c->first, c->last,
                                       j->by_subject, means ? j->at_node : NULL);
    if (c->status || lmx_stopped()) return NAN;
    double sum = 0;
    for (int64_t m = c->first; m < c->last; m++) sum += j->by_subject[3 * j->problem->members[m]];
    return sum;
}

/* Add `scale` times the gradient in u, where the rows' means were last taken. */
static void add_gradient(const cluster *c, double scale, double *sum) {
    int64_t r = c->mode.r;
    const double *slope = c->j->at_node + LMX_SLOPE * c->j->rows;
    EACH_ROW(c, i) for (int64_t a = 0; a < r; a++)
        sum[a] += scale * slope[i] * c->j->problem->loading[i * r + a];
}

static double expand(search *s, const double *u) {
    cluster *c = (cluster *)s;
    int64_t r = s->r;
    double value = given(c, u, 1), *here = c->above + r;
    memset(here, 0, (size_t)r * sizeof(double));
    add_gradient(c, 1, here);
    for (int64_t a = 0; a < r; a++) {
        double most = 1; /* the precision if the subjects had no effects, and all rows were seen */
        EACH_ROW(c, i) most += pow(c->j->problem->loading[i * r + a], 2);
        double step = NUDGE / sqrt(most);
        for (int64_t b = 0; b < r; b++) c->point[b] = u[b], c->above[b] = -here[b] / step;
        c->point[a] += step;
        given(c, c->point, 1);
        add_gradient(c, 1 / step, c->above);
        s->slope[a] += here[a];
        for (int64_t b = 0; b <= a; b++) s->root[a * r + b] -= c->above[b];
    }
    return value;
}

/* Move the rows' means by `share` of the way to those at the node u. */
static void mix(const cluster *c, const double *u, double share) {
    const job *j = c->j;
    int64_t rows = j->rows, own = LMX_ROW_MEANS + j->problem->subjects->effects;
    for (int64_t k = 0; k < own + c->mode.r; k++) {
        const double *here = j->at_node + (k < own ? k : LMX_SLOPE) * rows;
        double *mean = j->by_row + k * rows, factor = k < own ? 1 : u[k - own];
        EACH_ROW(c, i) mean[i] += share * (factor * here[i] - mean[i]);
    }
}

static double integral(cluster *c, const int64_t *panels, double *nodes) {
    int64_t r = c->mode.r;
    double total = -INFINITY, logs[P];
    find_mode(&c->mode, 0);
    for (int64_t k = panels[0]; k < panels[1]; k++) {
        place_nodes(&c->mode, c->j->problem->points + k * (r + 1) * P, nodes, logs);
        for (int e = 0; e < P && logs[e] > -1e299 && !isnan(total); e++) {
            for (int64_t a = 0; a < r; a++) c->point[a] = nodes[a * P + e];
            double term = logs[e] + given(c, c->point, c->j->by_row != NULL);
            total = fmax(total, term) + log1p(exp(-fabs(total - term)));
            if (c->j->by_row) mix(c, c->point, exp(term - total));
        }
    }
    for (int64_t a = 0; a < r; a++) total -= log(c->mode.root[a * r + a]);
    return total;
}

static int integrate(const void *argument, int64_t first, int64_t last, double *unused) {
    (void)unused;
    const job *j = argument;
    const lmx_clusters *problem = j->problem;
    int64_t r = problem->effects;
    double *memory = malloc((size_t)(r * (P + 3) + search_size(r)) * sizeof(double));
    if (!memory) return LMX_NO_MEMORY;
    cluster c = {{.r = r, .expand = expand, .tolerance = AT_MODE, .slack = SLACK},
                 .j = j, .point = memory + r * P, .above = memory + r * (P + 1)};
    give_memory(&c.mode, memory + r * (P + 3));
    for (int64_t at = first; at < last && !c.status && !lmx_stopped(); at++) {
        const int64_t *panels = problem->panels + 2 * at;
        c.first = problem->start[at], c.last = problem->start[at + 1];
        c.mode.v = problem->mode + at * r;
        if (panels[0] < panels[1]) j->by_cluster[at] = integral(&c, panels, memory);
    }
    free(memory);
    return c.status;
}

int lmx_integrate_nested(const lmx_clusters *problem, double *by_cluster, double *by_row) {
    const lmx_bounded_subjects *subjects = problem->subjects;
    int64_t rows = subjects->start[subjects->subjects];
    int64_t width = 2 + LMX_ROW_MEANS + subjects->effects;
    double *memory = calloc((size_t)(rows * width + 3 * subjects->subjects), sizeof(double));
    if (!memory) return LMX_NO_MEMORY;
    job j = {problem, rows, by_cluster, by_row, memory, memory + rows, memory + 2 * rows,
             memory + width * rows};
    lmx_plan plan = {.units = problem->clusters, .start = problem->start, .work = subjects->work,
                     .threads = subjects->threads};
    int status = lmx_parallel(plan, integrate, &j, NULL);
    free(memory);
    return status;
}
