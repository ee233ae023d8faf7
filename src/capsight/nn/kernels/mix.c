// Sparse linear maps across slices: from [S, M, N] to [T, M, N], each of the M * N places alike.
#include "vectors.h"

enum { STRIP = 64, VECTORS = STRIP / LANES };  // Enough separate sums to keep a core busy.

INLINE void prefetch_strip(const real *strip) {
    UNROLLED(line, STRIP * sizeof(real) / LINE) prefetch((const char *)strip + line * LINE);
}

// Slots 0 to S - 1 hold the source. Each of the `sums` rows of the CSR matrix (`starts`, `slots`,
// `factors`) adds up earlier slots into a new one, and the last T are the result.
// Slice s starts at `from + from_slices[s]`, and its rows are `from_row` apart. Likewise `to`.
// `scratch` is [threads, S + sums - T, STRIP].
void mix(long S, long T, long M, long N, const real *from, const int64_t *from_slices,
         long from_row, real *to, const int64_t *to_slices, long to_row, long sums,
         const int32_t *starts, const int32_t *slots, const float *factors, float *scratch,
         long threads) {
    long inner = sums - T;
#pragma omp parallel for num_threads(threads)
    FOR(m, M) for (long n = 0; n < N; n += STRIP) {
        vec(*held)[VECTORS] = (void *)(scratch + omp_get_thread_num() * (S + inner) * STRIP);
        const real *source = from + m * from_row + n;
        real *target = to + m * to_row + n;
        const real *next = n + STRIP < N ? source + STRIP : source - n + from_row;
        FOR(s, S) UNROLLED(v, VECTORS)
            held[s][v] = load_up_to(source + from_slices[s] + v * LANES, N - n - v * LANES);
        FOR(row, sums) {
            // There are too many streams for the CPU to foresee.
            if (row < T) prefetch_strip(target + to_slices[row]);
            if (row >= sums - S) prefetch_strip(next + from_slices[row - sums + S]);
            vec sum[VECTORS];
            UNROLLED(v, VECTORS) sum[v] = (vec){0};
            for (long term = starts[row]; term < starts[row + 1]; term++)
                UNROLLED(v, VECTORS) sum[v] += factors[term] * held[slots[term]][v];
            if (row < inner)
                UNROLLED(v, VECTORS) held[S + row][v] = sum[v];
            else
                UNROLLED(v, VECTORS) store_up_to(target + to_slices[row - inner] + v * LANES,
                                                 sum[v], N - n - v * LANES);
        }
    }
}

// [P, M, N] to [P, N, M]
void transpose(long P, long M, long N, const real *from, real *to, long threads) {
    enum { TALL = LINE / sizeof(real), WIDE = 128 };  // Whole lines, and few pages at a time.
#pragma omp parallel for collapse(2) num_threads(threads)
    FOR(p, P) for (long left = 0; left < N; left += WIDE)
        for (long top = 0; top < M; top += TALL)
            for (long n = left; n < MIN(left + WIDE, N); n += LANES)
                for (long m = top; m < MIN(top + TALL, M); m += LANES)
                    transpose_block(M - m, N - n, from + (p * M + m) * N + n, N,
                                    to + (p * N + n) * M + m, M);
}
