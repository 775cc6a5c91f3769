/* Scrambled numbers, and a table of counts by key. */
#ifndef LMX_REM_KEYS_H
#define LMX_REM_KEYS_H
#include "lane.h"

#define GOLDEN 0x9E3779B97F4A7C15u

/* The output function of SplitMix64 (Steele, Lea and Flood). It is one to one. */
INLINE uint64_t scramble(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

/* A count of zero marks a free entry. */
typedef struct {
    uint64_t key;
    int64_t count;
} tally;

/* The entries of a table for so many keys: a power of two that leaves half of them free. */
INLINE size_t entries_for(int64_t keys) {
    size_t entries = 2;
    while (entries < 2 * (size_t)keys) entries *= 2;
    return entries;
}

/* The entry of a scrambled key, or the free one where it belongs. */
INLINE tally *entry_of(tally *table, size_t entries, uint64_t key) {
    size_t at = key & (entries - 1);
    while (table[at].count && table[at].key != key) at = (at + 1) & (entries - 1);
    table[at].key = key;
    return table + at;
}

#endif
