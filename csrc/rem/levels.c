/* The likelihood's derivatives in the coefficients of indicator columns. */
#include "lane.h"
#include "longmix.h"
#include "parallel.h"
#include "rem/rem.h"

WIDE static void add_rows(int64_t n, int64_t terms, const int64_t *level, int64_t width,
                          const double *restrict curved, double *restrict across) {
    for (int64_t i = 0; i < n; i++)
        for (int64_t t = 0; t < terms; t++)
            for (int64_t j = 0; j < width; j++)
                across[level[i * terms + t] * width + j] += curved[i * width + j];
}

int lmx_rem_levels(int64_t strata, const int64_t *start, const int32_t *event, int64_t terms,
                   const int64_t *level, int64_t levels, const double *probability, int64_t width,
                   const double *curved, double *gradient, double *across, double *among) {
    double *mean = calloc((size_t)levels, sizeof *mean);
    int64_t *present = malloc((size_t)(levels + 1) * sizeof *present);
    int status = mean && present ? LMX_OK : LMX_NO_MEMORY;

    for (int64_t s = 0; s < strata && !status && !lmx_stopped(); s++) {
        int64_t first = start[s], last = start[s + 1], events = 0, count = 0;
        add_rows(last - first, terms, level + first * terms, width, curved + first * width, across);
        for (int64_t i = first; i < last; i++) events += event[i];
        /* With one event W = diag(p) - pp', so Z'WZ = Z' diag(p) Z - mm' for the means m = Z'p. */
        for (int64_t i = first; i < last; i++) {
            const int64_t *own = level + i * terms;
            double p = probability[i];
            for (int64_t t = 0; t < terms; t++) {
                gradient[own[t]] += event[i] - p;
                if (events > 1 || !(p > 0)) continue;
                present[count] = own[t], count += mean[own[t]] == 0;
                mean[own[t]] += p;
                for (int64_t u = 0; u < terms; u++) among[own[t] * levels + own[u]] += p;
            }
        }
        for (int64_t a = 0; a < count; a++) {
            double *row = among + present[a] * levels, own = mean[present[a]];
            for (int64_t b = 0; b < count; b++) row[present[b]] -= own * mean[present[b]];
        }
        while (count) mean[present[--count]] = 0;
    }
    free(mean), free(present);
    return status;
}
