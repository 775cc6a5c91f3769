/* Subset repetition of hyperevents. Overlaps with past events are counted; no subset is listed. */
#include "lane.h"
#include "longmix.h"
#include "parallel.h"
#include "rem/rem.h"

typedef struct {
    int64_t events, senders, orders;
    const int64_t *node_start, *query_start, *earlier;
    const int32_t *node_event, *query_node, *order;
    double *out;
} subsets_job;

/* share[k] = choose(k, order) / choose(size, order), for k up to size. */
static void shares(int64_t size, int64_t order, double *share) {
    if (order < 0) order = size;
    share[size] = order <= size;
    for (int64_t k = size; k > 0; k--)
        share[k - 1] = share[k] * (double)max64(0, k - order) / (double)k;
}

static int subsets_task(const void *argument, int64_t first, int64_t last, double *unused) {
    (void)unused;
    const subsets_job *job = argument;
    int64_t largest = 0;
    for (int64_t i = first; i < last; i++)
        largest = max64(largest, job->query_start[i + 1] - job->query_start[i]);
    int32_t *overlap = calloc((size_t)(3 * job->events + 1), sizeof *overlap);
    double *sending = malloc((size_t)(largest + 2) * sizeof *sending);
    int status = overlap && sending ? LMX_OK : LMX_NO_MEMORY;

    for (int64_t i = first; i < last && !status && !lmx_stopped(); i++) {
        int32_t *touched = overlap + 2 * job->events;
        int64_t size[2] = {0, 0}, count = 0;
        for (int64_t m = job->query_start[i]; m < job->query_start[i + 1]; m++) {
            int32_t node = job->query_node[m];
            int side = node >= job->senders;
            size[side]++;
            for (int64_t at = job->node_start[node]; at < job->node_start[node + 1]; at++) {
                int64_t e = job->node_event[at];
                if (e >= job->earlier[i]) break;
                touched[count] = (int32_t)e;
                count += !(overlap[2 * e] | overlap[2 * e + 1]);
                overlap[2 * e + side]++;
            }
        }
        double *receiving = sending + size[0] + 1;
        for (int64_t j = 0; j < job->orders; j++) {
            shares(size[0], job->order[2 * j], sending);
            shares(size[1], job->order[2 * j + 1], receiving);
            double sum = 0;
            for (int64_t m = 0; m < count; m++) {
                const int32_t *both = overlap + 2 * (int64_t)touched[m];
                sum += sending[both[0]] * receiving[both[1]];
            }
            job->out[i * job->orders + j] = sum;
        }
        for (int64_t m = 0; m < count; m++)
            memset(overlap + 2 * (int64_t)touched[m], 0, 2 * sizeof *overlap);
    }
    free(overlap), free(sending);
    return status;
}

int lmx_rem_subsets(int64_t events, int64_t senders, const lmx_rem_sets *by_node,
                    const lmx_rem_sets *queries, const int64_t *earlier, int64_t orders,
                    const int32_t *order, double *out, int threads) {
    subsets_job job = {events,  senders,       orders,        by_node->start, queries->start,
                       earlier, by_node->node, queries->node, order,          out};
    double per_node = 10 + (double)by_node->start[senders] / (double)max64(senders, 1);
    lmx_plan plan = {.units = queries->size,
                     .start = queries->start,
                     .work = per_node * (double)queries->start[queries->size],
                     .threads = threads};
    return lmx_parallel(plan, subsets_task, &job, NULL);
}
