/* Dense blocks: V = L D L' once per pattern. Entry (a, b), a >= b, is packed at a (a + 1) / 2 + b;
 * the factor's diagonal holds 1 / D.
 */
#include "local.h"
#include "parallel.h"

#define LONG_BLOCK 100 /* rows, from which a block may take long */
#define SHARED 4       /* pairs for each entry of the tables, from which pooling pays */

INLINE int64_t packed(int64_t a) { return a * (a + 1) / 2; }
INLINE int64_t length_of(const lmx_local *local, int64_t b) {
    return local->start[b + 1] - local->start[b];
}
INLINE double *factor_of(const lmx_local *local, int64_t b) {
    return local->factor + local->pair_start[local->pattern[b]];
}

/* A pair's correlation, followed by its derivatives. */
INLINE const double *pair_of(const lmx_term *term, int64_t at) {
    return entry_of(&term->pair, at, 1 + term->pair.tangents);
}

/* Z G Z' plus the serial terms. `spare` has room for max(n, q) doubles. */
INLINE void assemble(const lmx_local *local, int64_t block, double *restrict K,
                     double *restrict spare) {
    int64_t top = local->start[block], n = length_of(local, block), q = local->q;
    int64_t pairs = local->pair_start[local->pattern[block]];
    const double *Z = local->Z + top * q;
    for (int64_t a = 0; a < n; a++) {
        for (int64_t e = 0; e < q; e++) spare[e] = dot(local->G + e * q, Z + a * q, q);
        for (int64_t b = 0; b <= a; b++) K[packed(a) + b] = dot(spare, Z + b * q, q);
    }
    for (const lmx_term *term = local->term; term < local->term + local->terms; term++)
        for (int64_t a = 0; a < n; a++) {
            spare[a] = loading_of(term, top + a) * *entry_of(&term->row, top + a, 1);
            for (int64_t b = 0; b <= a; b++)
                K[packed(a) + b] += spare[a] * spare[b] * *pair_of(term, pairs + packed(a) + b);
        }
}

/* The serial terms' derivatives, as panels over the parameters: dV[pair * panels + p]. */
INLINE void differentiate(const lmx_local *local, int64_t block, lane *dV) {
    int64_t top = local->start[block], n = length_of(local, block);
    int64_t pairs = local->pair_start[local->pattern[block]], panels = panels_of(local->parameters);
    memset(dV, 0, (size_t)(panels * packed(n)) * sizeof *dV);
    for (const lmx_term *term = local->term; term < local->term + local->terms; term++)
        for (int64_t a = 0; a < n; a++)
            for (int64_t b = 0; b <= a; b++) {
                const double *left = entry_of(&term->row, top + a, 1);
                const double *right = entry_of(&term->row, top + b, 1);
                const double *restrict pair = pair_of(term, pairs + packed(a) + b);
                double loading = loading_of(term, top + a) * loading_of(term, top + b);
                double *restrict out = (double *)(dV + (packed(a) + b) * panels);
                double scale = loading * *left * *right;
                int64_t shapes = term->pair.tangents, first = term->parameter[0];
                for (int64_t j = 0; j < shapes; j++) out[first + j] += scale * pair[1 + j];
                for (int64_t j = 0, at = 0; j < term->row.tangents; j++) {
                    at += term->row.entries;
                    out[term->parameter[shapes + j]] +=
                        loading * *pair * (left[at] * *right + *left * right[at]);
                }
            }
}

INLINE void forward_block(const double *L, int64_t from, int64_t n, lane *x) {
    for (int64_t a = from + 1; a < n; a++) {
        const double *row = L + packed(a);
        lane even = x[a], odd = lane_zero();
        int64_t b = from;
        for (; b + 1 < a; b += 2) {
            even = lane_axpy(-row[b], x[b], even);
            odd = lane_axpy(-row[b + 1], x[b + 1], odd);
        }
        if (b < a) even = lane_axpy(-row[b], x[b], even);
        x[a] = lane_add(even, odd);
    }
}

INLINE void backward_block(const double *L, int64_t from, int64_t n, lane *x) {
    for (int64_t a = n - 1; a > from; a--) {
        lane solved = x[a];
        for (int64_t b = from; b < a; b++) x[b] = lane_axpy(-L[packed(a) + b], solved, x[b]);
    }
}

/* Rows [from, n) of V^-1 x, for an x that is zero above `from`. */
INLINE void solve_block(const double *L, int64_t from, int64_t n, lane *x) {
    forward_block(L, from, n, x);
    for (int64_t a = from; a < n; a++) x[a] = lane_scale(L[packed(a) + a], x[a]);
    backward_block(L, from, n, x);
}

static int64_t work_size(const lmx_local *local, int64_t capacity, enum lmx_purpose purpose) {
    (void)capacity;
    int64_t n = local->longest, size = n + local->q;
    if (purpose != FOR_SWEEPS && purpose != FOR_POOLING && local->terms)
        size += LANES * panels_of(local->parameters) * packed(n);
    if (purpose == FOR_ADJOINT || purpose == FOR_POOLING) size += 3 * packed(n) + (LANES + 1) * n;
    return size;
}

WIDE static int factor(lmx_tile *tile, double *logdet) {
    const lmx_local *local = tile->local;
    double *scaled = tile->work; /* row a of L D */
    for (int64_t block = tile->first; block < tile->last; block++) {
        if (block && local->pattern[block] == local->pattern[block - 1]) continue;
        int64_t n = length_of(local, block);
        double *L = factor_of(local, block);
        assemble(local, block, L, scaled);
        lmx_pivots pivots = {.product = 1};
        for (int64_t a = 0; a < n; a++) {
            if (a > LONG_BLOCK && lmx_stopped()) return LMX_INDEFINITE;
            double *row = L + packed(a), noise = noise_of(local, local->start[block] + a);
            double diagonal = row[a] + noise;
            for (int64_t b = 0; b < a; b++) {
                scaled[b] = row[b] - dot(scaled, L + packed(b), b);
                row[b] = scaled[b] * L[packed(b) + b];
            }
            double pivot = diagonal - dot(scaled, row, a);
            add_pivot(&pivots, pivot, diagonal, noise);
            row[a] = 1 / pivot;
        }
        if (close_pivots(&pivots, logdet + block)) return LMX_INDEFINITE;
        for (int64_t b = block + 1; b < local->blocks && local->pattern[b] == local->pattern[block];
             b++)
            logdet[b] = logdet[block];
    }
    return LMX_OK;
}

static void inverse_pivots(const lmx_tile *tile, double *out) {
    for (int64_t block = tile->first; block < tile->last; block++) {
        const double *L = factor_of(tile->local, block);
        for (int64_t a = 0; a < length_of(tile->local, block); a++) *out++ = L[packed(a) + a];
    }
}

WIDE static void forward(lmx_tile *tile, lane *x) {
    const lmx_local *local = tile->local;
    for (int64_t b = tile->first; b < tile->last; x += length_of(local, b++))
        forward_block(factor_of(local, b), 0, length_of(local, b), x);
}

WIDE static void backward(lmx_tile *tile, lane *x) {
    const lmx_local *local = tile->local;
    for (int64_t b = tile->first; b < tile->last; x += length_of(local, b++))
        backward_block(factor_of(local, b), 0, length_of(local, b), x);
}

static void colour(lmx_tile *tile, lane *x) {
    const lmx_local *local = tile->local;
    for (int64_t block = tile->first; block < tile->last; x += length_of(local, block++)) {
        const double *L = factor_of(local, block);
        for (int64_t a = length_of(local, block) - 1; a > 0; a--)
            for (int64_t b = 0; b < a; b++) x[a] = lane_axpy(L[packed(a) + b], x[b], x[a]);
    }
}

/* The lower triangle of V^-1, eight columns at a time. */
INLINE void invert(const double *L, int64_t n, lane *x, double *inverse) {
    for (int64_t from = 0; from < n; from += LANES) {
        if (n > LONG_BLOCK && lmx_stopped()) return;
        for (int64_t a = from; a < n; a++) x[a] = lane_zero();
        for (int64_t a = from; a < min64(n, from + LANES); a++) AT(x[a], a - from) = 1;
        solve_block(L, from, n, x);
        for (int64_t a = from; a < n; a++)
            for (int64_t b = from; b <= min64(a, from + LANES - 1); b++)
                inverse[packed(a) + b] = AT(x[a], b - from);
    }
}

/* Add the adjoint of each correlation to its entry of `pooled`, and the scores of the SDs. */
INLINE void pool(const lmx_local *local, int64_t block, const double *P, double *restrict sd,
                 double *score, double *restrict pooled) {
    int64_t top = local->start[block], n = length_of(local, block);
    double *restrict in_sd = sd + n;
    for (const lmx_term *term = local->term; term < local->term + local->terms; term++) {
        int64_t at = local->pair_start[local->pattern[block]];
        for (int64_t a = 0; a < n; a++) {
            sd[a] = loading_of(term, top + a) * *entry_of(&term->row, top + a, 1);
            in_sd[a] = 0;
            for (int64_t b = 0; b <= a; b++, at++) {
                double twice = 2 * P[packed(a) + b], carried = twice * *pair_of(term, at);
                pooled[term->pair.index[at]] += twice * sd[a] * sd[b];
                in_sd[a] += carried * sd[b];
                in_sd[b] += carried * sd[a];
            }
        }
        for (int64_t j = 0; j < term->row.tangents; j++)
            for (int64_t a = 0; a < n; a++)
                score[term->parameter[term->pair.tangents + j]] +=
                    in_sd[a] * loading_of(term, top + a) *
                    entry_of(&term->row, top + a, 1)[(1 + j) * term->row.entries];
        pooled += term->pair.entries;
    }
}

int64_t lmx_pooled_entries(const lmx_local *local) {
    if (!local->pattern) return 0;
    int64_t entries = 0, pairs = local->pair_start[local->pattern[local->blocks - 1] + 1];
    for (int64_t t = 0; t < local->terms; t++) entries += local->term[t].pair.entries;
    return entries * SHARED <= pairs ? entries : 0;
}

void lmx_score_pooled(const lmx_local *local, const double *pooled, double *score) {
    for (const lmx_term *term = local->term; term < local->term + local->terms; term++)
        for (int64_t e = 0, shapes = term->pair.tangents; e < term->pair.entries; e++, pooled++)
            for (int64_t j = 0; j < shapes; j++)
                score[term->parameter[j]] += *pooled * term->pair.value[e * (1 + shapes) + 1 + j];
}

/* Add tr(P dV_j) and Z' P Z to `score`, and clear P. */
INLINE void contract(const lmx_local *local, int64_t block, double *P, const lane *dV,
                     double *spare, double *score, double *pooled) {
    int64_t top = local->start[block], n = length_of(local, block), q = local->q;
    const double *Z = local->Z + top * q;
    double *random = score + local->parameters;
    /* With the diagonal halved, a sum over the lower triangle is half the whole. */
    for (int64_t a = 0; a < n; a++) {
        double *row = P + packed(a);
        score_noise(local, top + a, row[a], score);
        row[a] /= 2;
        for (int64_t e = 0; e < q; e++) {
            spare[e] = 0;
            for (int64_t b = 0; b <= a; b++) spare[e] += row[b] * Z[b * q + e];
        }
        for (int64_t e = 0; e < q; e++)
            for (int64_t f = 0; f < q; f++)
                random[e * q + f] += Z[a * q + e] * spare[f] + spare[e] * Z[a * q + f];
    }
    if (pooled) pool(local, block, P, spare, score, pooled);
    int64_t panels = local->terms && !pooled ? panels_of(local->parameters) : 0;
    for (int64_t p = 0; p < panels; p++) {
        lane sum = lane_zero();
        for (int64_t pair = 0; pair < packed(n); pair++)
            sum = lane_axpy(P[pair], dV[pair * panels + p], sum);
        for (int64_t j = p * LANES; j < min64(local->parameters, (p + 1) * LANES); j++)
            score[j] += 2 * AT(sum, j % LANES);
    }
    memset(P, 0, (size_t)packed(n) * sizeof *P);
}

/* P = count V^-1 - u u', u = V^-1 x, summed over the blocks that share a pattern and a sink. */
WIDE static void adjoint(lmx_tile *tile, lane *x, int64_t panels, const lmx_sink *sink) {
    const lmx_local *local = tile->local;
    int64_t most = packed(local->longest);
    lane *copy = (lane *)tile->work, *dV = copy + local->longest;
    int tangents = local->terms && !sink->pooled;
    double *inverse = (double *)(dV + (tangents ? panels_of(local->parameters) * most : 0));
    double *P = inverse + most, *K = P + most, *spare = K + most;

    for (int64_t block = tile->first; block < tile->last; x += length_of(local, block++)) {
        int64_t n = length_of(local, block);
        const double *L = factor_of(local, block);
        double *leverage = sink->leverage ? sink->leverage + local->start[block] : NULL;
        if (tile->cached != local->pattern[block]) {
            tile->cached = local->pattern[block];
            invert(L, n, copy, inverse);
            if (tangents) differentiate(local, block, dV);
            if (leverage) assemble(local, block, K, spare);
        }
        double count = local->count ? local->count[block] : 1;
        for (int64_t pair = 0; pair < packed(n); pair++) P[pair] += count * inverse[pair];
        if (leverage) memset(leverage, 0, (size_t)n * sizeof *leverage);
        for (int64_t p = 0; p < panels; p++) {
            lane *u = x + p * tile->capacity;
            if (leverage) memcpy(copy, u, (size_t)n * sizeof *u);
            solve_block(L, 0, n, u);
            for (int64_t a = 0; a < n; a++) {
                for (int64_t b = 0; b <= a; b++) P[packed(a) + b] -= lane_dot(u + a, u + b);
                if (leverage) leverage[a] += lane_dot(copy + a, u + a);
            }
        }
        for (int64_t a = 0; leverage && a < n; a++) /* + diag(K P) */
            for (int64_t b = 0; b <= a; b++) {
                double product = K[packed(a) + b] * P[packed(a) + b];
                leverage[a] += product;
                if (b < a) leverage[b] += product;
            }
        if (leverage || sink->spacing || block + 1 == tile->last ||
            local->pattern[block + 1] != tile->cached)
            contract(local, block, P, dV, spare, sink->score + block * sink->spacing, sink->pooled);
    }
}

WIDE static void products(lmx_tile *tile, const double *u, lane *x) {
    const lmx_local *local = tile->local;
    lane *dV = (lane *)tile->work;
    for (int64_t block = tile->first; block < tile->last; block++) {
        int64_t n = length_of(local, block);
        if (tile->cached != local->pattern[block]) {
            tile->cached = local->pattern[block];
            differentiate(local, block, dV);
        }
        for (int64_t a = 0; a < n; a++)
            for (int64_t p = 0, panels = panels_of(local->parameters); p < panels; p++) {
                const lane *row = dV + packed(a) * panels + p;
                lane *out = x + p * tile->capacity, sum = lane_axpy(u[a], row[a * panels], out[a]);
                for (int64_t b = 0; b < a; b++) {
                    sum = lane_axpy(u[b], row[b * panels], sum);
                    out[b] = lane_axpy(u[a], row[b * panels], out[b]);
                }
                out[a] = sum;
            }
        x += n;
        u += n;
    }
}

const lmx_form lmx_dense_form = {work_size, factor, inverse_pivots, forward,
                                 backward,  colour, adjoint,        products};
