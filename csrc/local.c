/* The local step: whole-array operations, cut into tiles and handed to a form (local.h). */
#include "local.h"

#include "parallel.h"

typedef struct job job;

/* A thread's working memory. */
typedef struct {
    lmx_tile tile;
    const lmx_form *form;
    lane *x;           /* (panels, capacity) */
    double *pivot;     /* (capacity) inverse pivots */
    lane *clique;      /* a square matrix over the global columns of one block */
} bench;

struct job {
    const lmx_local *local;
    int (*visit)(const job *, bench *, double *sum);
    enum lmx_purpose purpose;
    int64_t panels, clique;
    int operation;
    int64_t b, c;
    const double *B, *C, *S;
    const lane *F, *E;
    double *out, *solved, *leverage;
};

static int visit_tiles(const void *argument, int64_t first, int64_t last, double *sum) {
    const job *j = argument;
    const lmx_local *local = j->local;
    const int64_t *start = local->start;
    int64_t capacity = max64(min64(TILE, local->rows), local->longest);
    bench w = {.tile = {.local = local, .capacity = capacity, .cached = -1}};
    w.form = local->pattern ? &lmx_dense_form : lmx_state_space_form(local);

    int64_t clique = j->clique * panels_of(j->clique);
    int64_t work = panels_of(w.form->work_size(local, capacity, j->purpose));
    void *memory;
    w.x = allocate_lanes(j->panels * capacity + clique + work + panels_of(capacity), &memory);
    if (!w.x) return LMX_NO_MEMORY;
    w.clique = w.x + j->panels * capacity;
    w.tile.work = (double *)(w.clique + clique);
    w.pivot = (double *)(w.clique + clique + work);

    int status = LMX_OK;
    for (; first < last && !status; first = w.tile.last) {
        w.tile.first = first;
        w.tile.last = first + 1;
        w.tile.top = start[first];
        while (w.tile.last < last && start[w.tile.last + 1] - w.tile.top <= TILE) w.tile.last++;
        w.tile.rows = start[w.tile.last] - w.tile.top;
        status = j->visit(j, &w, sum);
    }
    free(memory);
    return status;
}

/* `cost` is in nanoseconds per row for short blocks and small states. */
static int run(const job *j, double cost, int64_t size, double *total) {
    const lmx_local *local = j->local;
    int64_t depth = local->pattern ? local->rows / local->blocks : local->q * local->q;
    lmx_plan plan = {
        .units = local->blocks,
        .start = local->start,
        .work = cost * (double)local->rows * (double)(1 + local->terms + depth / 8),
        .threads = local->threads,
        .size = size,
    };
    return lmx_parallel(plan, visit_tiles, j, total);
}

INLINE void scale_rows(int64_t n, const double *weight, const lane *x, lane *out) {
    for (int64_t i = 0; i < n; i++) out[i] = lane_scale(weight[i], x[i]);
}

/* x <- V^-1 x, once the pivots are at hand. */
INLINE void solve(bench *w, lane *x) {
    w->form->forward(&w->tile, x);
    scale_rows(w->tile.rows, w->pivot, x, x);
    w->form->backward(&w->tile, x);
}

/* The position of `wanted` in a sorted list that holds it. */
INLINE int64_t find(const int32_t *list, int64_t n, int32_t wanted) {
    const int32_t *at = list;
    for (; n > 1; n -= n / 2) at += at[n / 2] <= wanted ? n / 2 : 0;
    return at - list;
}

/* Where entry (row, column) lies in the upper triangle, given that it is at or after `from`. */
INLINE int64_t find_upper(const lmx_local *local, int32_t row, int32_t column, int64_t from) {
    if (local->upper[from] == column) return from;
    return from + find(local->upper + from, local->upper_start[row + 1] - from, column);
}

INLINE int64_t members_of(const lmx_local *local, int64_t block) {
    return local->member_start[block + 1] - local->member_start[block];
}

/* The position of a row's e-th global column among its block's. */
INLINE int64_t slot_of(const lmx_local *local, int64_t block, int64_t row, int64_t e) {
    return find(local->member + local->member_start[block], members_of(local, block),
                local->global_column[row * local->per_row + e]);
}

/* Clear as many panels as the tile's widest block needs for its global columns. */
INLINE int64_t clear_global_panels(const lmx_tile *tile, lane *x) {
    int64_t widest = 0;
    for (int64_t b = tile->first; b < tile->last; b++)
        widest = max64(widest, members_of(tile->local, b));
    for (int64_t p = 0; p < panels_of(widest); p++)
        memset(x + p * tile->capacity, 0, (size_t)tile->rows * sizeof *x);
    return panels_of(widest);
}

/* ---- Factor, apply ------------------------------------------------------------------------- */

static int factor_tile(const job *j, bench *w, double *unused) {
    (void)unused;
    return w->form->factor(&w->tile, j->out);
}

int lmx_factor(const lmx_local *local, double *logdet) {
    if (is_diagonal(local)) return lmx_diagonal_factor(local, logdet);
    job j = {.local = local, .visit = factor_tile, .out = logdet};
    return run(&j, 6, 0, NULL);
}

WIDE static int apply_tile(const job *j, bench *w, double *unused) {
    (void)unused;
    int64_t n = w->tile.rows;
    w->form->inverse_pivots(&w->tile, w->pivot);
    for (int64_t i = 0; j->operation != LMX_SOLVE && i < n; i++)
        w->pivot[i] = pivot_scale(w->pivot[i], j->operation);
    for (int64_t p = 0; p < panels_of(j->c); p++) {
        load_panel(j->C, j->local->rows, j->c, p, w->tile.top, n, w->x);
        if (j->operation != LMX_COLOUR) w->form->forward(&w->tile, w->x);
        scale_rows(n, w->pivot, w->x, w->x);
        if (j->operation == LMX_SOLVE) w->form->backward(&w->tile, w->x);
        if (j->operation == LMX_COLOUR) w->form->colour(&w->tile, w->x);
        store_panel(w->x, n, j->c, p, j->out + w->tile.top * j->c);
    }
    return LMX_OK;
}

int lmx_apply(const lmx_local *local, int operation, int64_t k, const double *C, double *out) {
    if (is_diagonal(local)) {
        lmx_diagonal_apply(local, operation, k, C, out);
        return LMX_OK;
    }
    job j = {.local = local,
             .visit = apply_tile,
             .panels = 1,
             .operation = operation,
             .c = k,
             .C = C,
             .out = out};
    return run(&j, 6 * (double)panels_of(k), 0, NULL);
}

/* ---- Cross-products ------------------------------------------------------------------------ */

/* out[e * spacing] += sum over rows of x[i][e] y[i], for the first `used` elements e. */
INLINE void add_cross(int64_t n, const lane *x, const lane *y, int64_t used, lane *out,
                      int64_t spacing) {
    lane sum[LANES];
    cross_panels(n, 1, x, y, sum);
    for (int e = 0; e < LANES; e++)
        if (e < used) out[e * spacing] = lane_add(out[e * spacing], sum[e]);
}

WIDE static int gram_tile(const job *j, bench *w, double *sum) {
    const lmx_local *local = j->local;
    int64_t n = w->tile.rows, top = w->tile.top, capacity = w->tile.capacity;
    int64_t left = panels_of(j->b), all = left + panels_of(j->c);
    lane *out = (lane *)sum, *y = w->x + all * capacity;

    w->form->inverse_pivots(&w->tile, w->pivot);
    for (int64_t p = 0; p < all; p++) {
        if (p < left) load_panel(j->B, local->rows, j->b, p, top, n, w->x + p * capacity);
        else load_panel(j->C, local->rows, j->c, p - left, top, n, w->x + p * capacity);
        w->form->forward(&w->tile, w->x + p * capacity);
    }
    for (int64_t p = 0; p < left; p++) {
        scale_rows(n, w->pivot, w->x + p * capacity, y);
        for (int64_t other = p; other < all; other++) {
            int64_t first = other < left ? other * LANES : j->b + (other - left) * LANES;
            int64_t used = (other < left ? j->b : j->b + j->c) - first;
            add_cross(n, w->x + other * capacity, y, used, out + first * left + p, left);
        }
        if (!local->globals) continue;
        if (!is_diagonal(local)) w->form->backward(&w->tile, y);
        for (int64_t i = 0, at = top * local->per_row; i < n; i++)
            for (int64_t e = 0; e < local->per_row; e++, at++) {
                lane *border = out + (j->b + j->c + local->global_column[at]) * left + p;
                *border = lane_axpy(local->global_value[at], y[i], *border);
            }
    }
    return LMX_OK;
}

int lmx_gram(const lmx_local *local, int64_t b, const double *B, int64_t c, const double *C,
             double *out) {
    int64_t left = panels_of(b), all = left + panels_of(c), width = left * LANES;
    job j = {.local = local, .visit = gram_tile, .panels = all + 1, .b = b, .B = B, .c = c, .C = C};
    int status = run(&j, (double)(all * (4 + left) + 3 * left * local->per_row),
                     (b + c + local->globals) * width, out);
    for (int64_t row = 0; row < b; row++)
        for (int64_t column = row + 1; column < b; column++)
            out[row * width + column] = out[column * width + row];
    return status;
}

WIDE static int couple_tile(const job *j, bench *w, double *upper) {
    const lmx_local *local = j->local;
    const lmx_tile *tile = &w->tile;
    int64_t r = local->per_row, panels = clear_global_panels(tile, w->x);
    for (int64_t b = tile->first; b < tile->last; b++)
        for (int64_t row = local->start[b]; row < local->start[b + 1]; row++)
            for (int64_t e = 0; e < r; e++)
                *element_of(w->x, tile->capacity, row - tile->top, slot_of(local, b, row, e)) =
                    local->global_value[row * r + e];
    w->form->inverse_pivots(tile, w->pivot);
    for (int64_t p = 0; p < panels; p++) solve(w, w->x + p * tile->capacity);

    for (int64_t b = tile->first; b < tile->last; b++) {
        const int32_t *member = local->member + local->member_start[b];
        int64_t k = members_of(local, b), width = panels_of(k);
        for (int64_t a = 0; a < k * width; a++) w->clique[a] = lane_zero();
        for (int64_t row = local->start[b]; row < local->start[b + 1]; row++)
            for (int64_t e = 0; e < r; e++) {
                int64_t slot = slot_of(local, b, row, e);
                lane *target = w->clique + slot * width;
                for (int64_t p = slot / LANES; p < width; p++)
                    target[p] = lane_axpy(local->global_value[row * r + e],
                                          w->x[p * tile->capacity + row - tile->top], target[p]);
            }
        for (int64_t a = 0; a < k; a++)
            for (int64_t c = a, at = local->upper_start[member[a]]; c < k; c++, at++) {
                at = find_upper(local, member[a], member[c], at);
                upper[at] += ((const double *)(w->clique + a * width))[c];
            }
    }
    return LMX_OK;
}

int lmx_couple(const lmx_local *local, double *out) {
    if (is_diagonal(local)) return lmx_diagonal_couple(local, out);
    job j = {.local = local,
             .visit = couple_tile,
             .panels = panels_of(local->widest),
             .clique = local->widest};
    return run(&j, 30 * (double)j.panels, local->upper_start[local->globals], out);
}

/* ---- Derivatives --------------------------------------------------------------------------- */

/* Columns U R of one block, where R R' is the block's part of S: they turn tr(S U' V^-1 U) into
 * one more quadratic form. A pivot lost to rounding drops its column.
 */
INLINE void spread_global(const job *j, bench *w, int64_t block, lane *x) {
    const lmx_local *local = j->local;
    const int32_t *member = local->member + local->member_start[block];
    int64_t k = members_of(local, block), width = panels_of(k), r = local->per_row;
    for (int64_t a = 0; a < k * width; a++) w->clique[a] = lane_zero();
    for (int64_t a = 0; a < k; a++) {
        const double *own = (const double *)(w->clique + a * width);
        int64_t at = local->upper_start[member[a]];
        double pivot = j->S[at] - dot(own, own, a), root = pivot > 0 ? sqrt(pivot) : 0;
        ((double *)(w->clique + a * width))[a] = root;
        for (int64_t c = a + 1; root > 0 && c < k; c++) {
            double *row = (double *)(w->clique + c * width);
            at = find_upper(local, member[a], member[c], at + 1);
            row[a] = (j->S[at] - dot(row, own, a)) / root;
        }
    }
    for (int64_t row = local->start[block]; row < local->start[block + 1]; row++)
        for (int64_t e = 0; e < r; e++) {
            const lane *source = w->clique + slot_of(local, block, row, e) * width;
            for (int64_t p = 0; p < width; p++) {
                lane *target = x + p * w->tile.capacity + row - w->tile.top;
                *target = lane_axpy(local->global_value[row * r + e], source[p], *target);
            }
        }
}

WIDE static int adjoint_tile(const job *j, bench *w, double *sum) {
    const lmx_local *local = j->local;
    lmx_tile *tile = &w->tile;
    int64_t panels = panels_of(j->b);
    for (int64_t p = 0; p < panels; p++)
        for (int64_t i = 0; i < tile->rows; i++)
            mix_row(local, tile->top + i, j->c, j->C, j->F + p * j->c, j->E + p * local->globals,
                    w->x + p * tile->capacity + i);
    if (local->globals) {
        lane *spread = w->x + panels * tile->capacity;
        panels += clear_global_panels(tile, spread);
        for (int64_t b = tile->first; b < tile->last; b++) spread_global(j, w, b, spread);
    }
    int64_t size = local->parameters + local->q * local->q;
    lmx_sink sink = {j->out ? j->out : sum, j->out ? size : 0, j->leverage,
                     j->purpose == FOR_POOLING ? sum + size : NULL};
    w->form->adjoint(tile, w->x, panels, &sink);
    for (int64_t i = 0; j->solved && i < tile->rows; i++) j->solved[tile->top + i] = AT(w->x[i], 0);
    return LMX_OK;
}

int lmx_adjoint(const lmx_local *local, int64_t c, int64_t k, const double *C, const double *F,
                const double *E, const double *S, int by_block, double *score, double *solved,
                double *leverage) {
    void *memory;
    int64_t size = local->parameters + local->q * local->q;
    int64_t pooled = by_block ? 0 : lmx_pooled_entries(local);
    int64_t mixes = panels_of(k) * (c + local->globals);
    lane *padded = allocate_lanes(mixes + panels_of(size + pooled), &memory);
    if (!padded) return LMX_NO_MEMORY;
    pad_panels(F, c, k, padded);
    pad_panels(E, local->globals, k, padded + panels_of(k) * c);
    double *total = pooled ? (double *)(padded + mixes) : score;
    if (by_block) memset(score, 0, (size_t)(local->blocks * size) * sizeof *score);
    job j = {
        .local = local, .visit = adjoint_tile, .purpose = pooled ? FOR_POOLING : FOR_ADJOINT,
        .panels = panels_of(k) + panels_of(local->widest), .clique = local->widest,
        .b = k, .c = c, .C = C, .S = S, .F = padded, .E = padded + panels_of(k) * c,
        .out = by_block ? score : NULL, .solved = solved, .leverage = leverage,
    };
    lmx_sink sink = {score, by_block ? size : 0, leverage, NULL};
    double cost = (double)(j.panels * (15 + c / 2));
    int status = is_diagonal(local)
                     ? lmx_diagonal_adjoint(local, c, panels_of(k), C, j.F, j.E, S, &sink, solved)
                     : run(&j, cost, by_block ? 0 : size + pooled, total);
    if (pooled) {
        memcpy(score, total, (size_t)size * sizeof *score);
        lmx_score_pooled(local, total + size, score);
    }
    free(memory);
    return status;
}

WIDE static int products_tile(const job *j, bench *w, double *unused) {
    (void)unused;
    const lmx_local *local = j->local;
    int64_t n = w->tile.rows, top = w->tile.top, capacity = w->tile.capacity;
    for (int64_t p = 0; p < j->panels; p++)
        memset(w->x + p * capacity, 0, (size_t)n * sizeof(lane));
    for (int64_t t = 0; t < local->noise.row.tangents; t++) {
        double *out = element_of(w->x, capacity, 0, local->noise.parameter[t]);
        for (int64_t i = 0; i < n; i++)
            out[i * LANES] = noise_tangent(local, top + i, t) * j->C[top + i];
    }
    if (local->terms) w->form->products(&w->tile, j->C + top, w->x);
    for (int64_t p = 0; p < j->panels; p++)
        store_panel(w->x + p * capacity, n, local->parameters, p, j->out + top * local->parameters);
    return LMX_OK;
}

int lmx_products(const lmx_local *local, const double *u, double *out) {
    job j = {.local = local, .visit = products_tile, .purpose = FOR_PRODUCTS,
             .panels = panels_of(local->parameters), .C = u, .out = out};
    return run(&j, 5 * (double)j.panels, 0, NULL);
}
