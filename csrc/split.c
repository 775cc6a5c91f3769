/* Streaming QR by modified Gram-Schmidt, whose R is as accurate as Householder's. No
 * cross-product of the data is formed, so a column may have a mean of 1e8 and an SD of 1.
 */
#include <math.h>

#include "columns.h"
#include "parallel.h"

#define TILE 96
#define ROUNDING 1e-28 /* a squared remainder this small, against the column, is rounding */

/* Project column j out of its own panel and those after it, up to `end`, leaving row j of R in
 * r[j * panels + p]. `column` receives its n entries. Returns 1 / |column|, or 0 if it is rounding.
 */
INLINE double project_one(lane *x, int64_t spacing, int64_t n, int64_t panels, int64_t end,
                          int64_t j, lane *r, double *column) {
    int64_t own = j / LANES, e = j % LANES;
    for (int64_t i = 0; i < n; i++) column[i] = ((const double *)(x + own * spacing + i))[e];
    for (int64_t p = 0; p < panels; p++) r[j * panels + p] = lane_zero();

    double inverse_square = 0, inverse_norm = 0;
    for (int64_t p = own; p < end; p++) {
        lane *panel = x + p * spacing, *out = r + j * panels + p;
        lane sum[4] = {lane_zero(), lane_zero(), lane_zero(), lane_zero()};
        int64_t i = 0;
        for (; i + 4 <= n; i += 4)
            for (int u = 0; u < 4; u++) sum[u] = lane_axpy(column[i + u], panel[i + u], sum[u]);
        for (; i < n; i++) sum[0] = lane_axpy(column[i], panel[i], sum[0]);
        lane product = lane_add(lane_add(sum[0], sum[1]), lane_add(sum[2], sum[3]));
        *out = product;
        if (p == own) {
            double square = ((const double *)out)[e], explained = 0;
            for (int64_t k = 0; k < j; k++) {
                double entry = ((const double *)(r + k * panels + own))[e];
                explained += entry * entry;
            }
            if (square <= ROUNDING * explained) {
                *out = lane_zero();
                break;
            }
            inverse_square = 1 / square;
            inverse_norm = sqrt(square) * inverse_square;
        }
        *out = lane_scale(inverse_norm, product);
        product = lane_scale(-inverse_square, product);
        for (i = 0; i < n; i++) panel[i] = lane_axpy(column[i], product, panel[i]);
    }
    return inverse_norm;
}

/* Project a panel's eight columns out of all later panels at once. With Q their unit vectors and
 * L the part of Q'Q under its diagonal, the steps of modified Gram-Schmidt are R = (I + L)^-1 Q'X
 * and X -= Q R (Bjorck 1994).
 */
INLINE void project_panel(lane *x, int64_t spacing, int64_t n, int64_t panels, int64_t own,
                          lane *r, double *column) {
    lane *q = (lane *)column + panels_of(n), overlap[LANES];
    for (int e = 0; e < LANES; e++) {
        double scale = project_one(x, spacing, n, panels, own + 1, own * LANES + e, r, column);
        for (int64_t i = 0; i < n; i++) ((double *)(q + i))[e] = scale * column[i];
    }
    cross_panels(n, 1, q, q, overlap);
    for (int64_t p = own + 1; p < panels; p++) {
        lane *panel = x + p * spacing, part[LANES];
        cross_panels(n, 1, q, panel, part);
        for (int e = 0; e < LANES; e++) {
            for (int k = 0; k < e; k++) part[e] = lane_axpy(-AT(overlap[e], k), part[k], part[e]);
            r[(own * LANES + e) * panels + p] = part[e];
        }
        for (int64_t i = 0; i < n; i++) {
            lane rest = panel[i];
            for (int e = 0; e < LANES; e++)
                rest = lane_axpy(-((const double *)(q + i))[e], part[e], rest);
            panel[i] = rest;
        }
    }
}

/* The lanes of working memory that `project_out` needs for n rows. */
INLINE int64_t room_for(int64_t n, int64_t panels) { return panels_of(n) + (panels > 2 ? n : 0); }

/* Project the first `steps` columns of x (n rows) out of it, leaving those rows of R in r. */
INLINE void project_out(lane *x, int64_t spacing, int64_t n, int64_t panels, int64_t steps,
                        lane *r, double *room) {
    int64_t j = 0;
    for (; j + LANES <= steps && j / LANES + 2 < panels; j += LANES) {
        if (panels > LANES && lmx_stopped()) return;
        project_panel(x, spacing, n, panels, j / LANES, r, room);
    }
    for (; j < steps; j++) project_one(x, spacing, n, panels, panels, j, r, room);
}

/* Copy `steps` rows of R to a (steps, width) matrix, with exact zeros under the diagonal. */
INLINE void write_triangle(const lane *r, int64_t steps, int64_t width, double *out) {
    for (int64_t j = 0; j < steps; j++) {
        const double *row = (const double *)(r + j * panels_of(width));
        for (int64_t k = 0; k < width; k++) out[j * width + k] = k < j ? 0 : row[k];
    }
}

typedef struct {
    const lmx_columns *columns;
    int64_t lead;
    const int64_t *start;
    double *between;
} split_job;

WIDE static int split_cells(const void *argument, int64_t first, int64_t last, double *within) {
    const split_job *job = argument;
    const int64_t *start = job->start;
    int64_t width = job->columns->width, panels = panels_of(width), lead = job->lead;
    int64_t tile = max64(TILE, 2 * width), longest = tile;
    for (int64_t c = first; start && c < last; c++)
        longest = max64(longest, start[c + 1] - start[c]);

    /* The triangle so far sits on top of each tile of new rows. */
    int64_t spacing = width + longest;
    void *memory;
    lane *x = allocate_lanes(panels * (spacing + width) + room_for(spacing, panels), &memory);
    if (!x) return LMX_NO_MEMORY;
    lane *r = x + panels * spacing;
    double *column = (double *)(r + panels * width);

    while (first < last && !(panels > LANES && lmx_stopped())) {
        int64_t end = start ? first + 1 : min64(first + tile, last);
        while (start && end < last && start[end + 1] - start[first] <= tile) end++;
        int64_t top = start ? start[first] : first, n = (start ? start[end] : end) - top;
        read_rows(job->columns, top, n, x + width, spacing);
        for (int64_t c = first; start && c < end; c++) {
            lane *cell = x + width + start[c] - top;
            int64_t rows = start[c + 1] - start[c];
            if (panels == 1) project_out(cell, spacing, rows, 1, lead, r, column);
            else project_out(cell, spacing, rows, panels, lead, r, column);
            write_triangle(r, lead, width, job->between + c * lead * width);
        }
        /* Of the leading columns only rounding is left. */
        for (int64_t j = 0; j < lead; j++)
            for (int64_t i = 0; i < n; i++)
                ((double *)(x + j / LANES * spacing + width + i))[j % LANES] = 0;
        project_out(x, spacing, width + n, panels, width, r, column);
        for (int64_t j = 0; j < width; j++) {
            memset(r + j * panels, 0, (size_t)j * sizeof(double));
            for (int64_t p = 0; p < panels; p++) x[p * spacing + j] = r[j * panels + p];
        }
        first = end;
    }
    write_triangle(r, width, width, within);
    free(memory);
    return LMX_OK;
}

/* The triangle of two stacked triangles. */
WIDE static int merge_triangles(const void *argument, double *total, const double *other) {
    int64_t width = ((const split_job *)argument)->columns->width, panels = panels_of(width);
    void *memory;
    lane *x = allocate_lanes(panels * 3 * width + room_for(2 * width, panels), &memory);
    if (!x) return LMX_NO_MEMORY;
    for (int64_t i = 0; i < 2 * width; i++)
        for (int64_t j = 0; j < width; j++)
            AT(x[j / LANES * 2 * width + i], j % LANES) =
                (i < width ? total : other)[i % width * width + j];
    lane *r = x + 2 * width * panels;
    project_out(x, 2 * width, 2 * width, panels, width, r, (double *)(r + width * panels));
    write_triangle(r, width, width, total);
    free(memory);
    return LMX_OK;
}

int lmx_split(const lmx_columns *columns, int64_t cells, int64_t lead, const int64_t *start,
              double *between, double *within, int threads) {
    split_job job = {columns, start ? lead : 0, start, between};
    int64_t width = columns->width;
    lmx_plan plan = {
        .units = start ? cells : columns->rows,
        .start = start,
        .work = (double)(columns->rows * width * panels_of(width)),
        .merge_work = (double)(2 * width * width * panels_of(width)),
        .threads = threads,
        .size = width * width,
        .merge = merge_triangles,
    };
    return lmx_parallel(plan, split_cells, &job, within);
}
