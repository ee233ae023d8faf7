// A convolution of few input channels, such as an image has, and its ReLU.
// Shapes: inputs [B, C, H, W], weights [O, C, R, S], outputs [B, Y, X, O]. The stride is 1.
#include "vectors.h"

#ifndef BFLOAT16
enum { COLUMNS = LANES == 16 ? 10 : 5, WIDTH = 2 * LANES };

INLINE void tile(long columns, long C, long H, long W, long R, long S, const float *inputs,
                 const vec *taps, const float *bias, long count, float *outputs, long O) {
    vec sums[COLUMNS][2];
    UNROLLED(x, columns) UNROLLED(h, 2)
        sums[x][h] = load_up_to(bias + h * LANES, count - h * LANES);
    FOR(c, C) FOR(r, R) FOR(s, S) UNROLLED(x, columns) UNROLLED(h, 2)
        sums[x][h] += inputs[(c * H + r) * W + s + x] * taps[((c * R + r) * S + s) * 2 + h];
    UNROLLED(x, columns) UNROLLED(h, 2) {
        vec rectified = (vec)((ints)sums[x][h] & ~(sums[x][h] < 0));
        store_up_to(outputs + x * O + h * LANES, rectified, count - h * LANES);
    }
}

// `panels` has room for [O / WIDTH, C R S, WIDTH], rounded up.
void thin_convolution(long B, long C, long H, long W, long O, long R, long S, const float *inputs,
                      const float *weights, const float *bias, float *outputs, float *panels,
                      long threads) {
    long Y = H - R + 1, X = W - S + 1, T = C * R * S;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long o = 0; o < O; o += WIDTH) {
            memset(panels + o * T, 0, T * WIDTH * sizeof(float));
            FOR(h, 2) for (long t = 0; t < T; t += LANES)
                transpose_block(O - o - h * LANES, T - t, weights + (o + h * LANES) * T + t, T,
                                panels + o * T + t * WIDTH + h * LANES, WIDTH);
        }
#pragma omp for collapse(2) nowait
        FOR(b, B) FOR(y, Y) for (long o = 0; o < O; o += WIDTH) {
            long x = 0;
#define TILES(columns)                                                                         \
    for (; x + columns <= X; x += columns)                                                     \
        tile(columns, C, H, W, R, S, inputs + (b * C * H + y) * W + x, (vec *)(panels + o * T), \
             bias + o, O - o, outputs + ((b * Y + y) * X + x) * O + o, O);
            TILES(COLUMNS) TILES(2) TILES(1)
        }
    }
}
#endif
