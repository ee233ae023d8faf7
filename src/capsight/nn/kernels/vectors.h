// What the kernels share: vectors of floats, and the type in memory, which is chosen at the build.
#pragma once
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define FOR(i, count) for (long i = 0; i < (count); i++)
// For a constant count. Only unrolled loops keep an array of vectors in registers.
#define UNROLLED(i, count) _Pragma("GCC unroll 16") FOR(i, count)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL(a, b) (((a) + (b) - 1) / (b))

enum { LINE = 64 };  // Bytes of a cache line.
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

#ifdef BFLOAT16
typedef uint16_t real;
INLINE vec load(const real *from) {
    return (vec)((ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)) << 16);
}
INLINE void store(real *to, vec v) {
    _mm256_storeu_si256((void *)to, (__m256i)_mm512_cvtneps_pbh(v));
}
#else
typedef float real;
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
INLINE vec load(const real *from) { return *(const unaligned *)from; }
INLINE void store(real *to, vec v) { *(unaligned *)to = v; }
#endif

// The ends of rows: only `count` elements are touched, which may be none. The rest read as zero.
INLINE vec load_up_to(const real *from, long count) {
    if (__builtin_expect(count >= LANES, 1)) return load(from);
    real part[LANES] = {0};
    if (count > 0) memcpy(part, from, count * sizeof(real));
    return load(part);
}

INLINE void store_up_to(real *to, vec v, long count) {
    real part[LANES];
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, v);
    } else if (count > 0) {
        store(part, v);
        memcpy(to, part, count * sizeof(real));
    }
}

INLINE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

// LANES x LANES in registers, by swapping ever smaller blocks across the diagonal.
INLINE void transpose_square(vec rows[LANES]) {
    static const int32_t order[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ints lane;
    memcpy(&lane, order, sizeof lane);
    UNROLLED(round, __builtin_ctz(LANES)) {
        int size = LANES / 2 >> round;
        ints low = lane + (((lane & size) != 0) & (LANES - size));
        UNROLLED(r, LANES) if (!(r & size)) {
            vec upper = rows[r], lower = rows[r + size];
            rows[r] = __builtin_shuffle(upper, lower, low);
            rows[r + size] = __builtin_shuffle(upper, lower, low + size);
        }
    }
}

// Up to LANES rows and columns, from rows that are `from_row` apart to rows `to_row` apart.
INLINE void transpose_block(long rows, long columns, const real *from, long from_row, real *to,
                            long to_row) {
    vec block[LANES];
    if (rows >= LANES && columns >= LANES) {
        UNROLLED(r, LANES) block[r] = load(from + r * from_row);
        transpose_square(block);
        UNROLLED(c, LANES) store(to + c * to_row, block[c]);
    } else {
        FOR(c, MIN(columns, LANES)) FOR(r, MIN(rows, LANES))
            to[c * to_row + r] = from[r * from_row + c];
    }
}
