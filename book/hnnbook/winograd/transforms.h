// Winograd's F(4x4, 3x3), as in Lavin and Gray (2016), on LANES channels at once.
// A 4x4 tile of a convolution is A'[(G w G') * (B' d B)]A, for the 6x6 inputs d around it.

#include <algorithm>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE Lanes &at(float *place) { return *reinterpret_cast<Lanes *>(place); }

// A vector that fills a line of the cache goes straight to memory, which saves reading that line.
#if defined(__AVX512F__) && LANES == 16
constexpr bool STREAMS = true;
INLINE void stream(float *place, Lanes value) { _mm512_stream_ps(place, value); }
INLINE void end_streams() { _mm_sfence(); }
#else
constexpr bool STREAMS = false;
INLINE void stream(float *place, Lanes value) { at(place) = value; }
INLINE void end_streams() {}
#endif

struct Input {  // B'
  static constexpr int FROM = 6, TO = 6;
  static INLINE void apply(const Lanes *d, Lanes *t) {
    Lanes a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    t[0] = c + 4 * (d[0] - d[2]), t[1] = a + b, t[2] = a - b;
    t[3] = c + 2 * e, t[4] = c - 2 * e, t[5] = (d[5] - d[3]) - 4 * e;
  }
};

struct Output {  // A'
  static constexpr int FROM = 6, TO = 4;
  static INLINE void apply(const Lanes *m, Lanes *y) {
    Lanes a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c, y[1] = b + 2 * e, y[2] = a + 4 * c, y[3] = b + 8 * e + m[5];
  }
};

struct OutputGradient {  // A
  static constexpr int FROM = 4, TO = 6;
  static INLINE void apply(const Lanes *y, Lanes *m) {
    Lanes a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4 * y[2], e = y[1] + 4 * y[3];
    m[0] = y[0], m[1] = a + b, m[2] = a - b, m[3] = c + 2 * e, m[4] = c - 2 * e, m[5] = y[3];
  }
};

struct InputGradient {  // B
  static constexpr int FROM = 6, TO = 6;
  static INLINE void apply(const Lanes *t, Lanes *d) {
    Lanes a = t[1] + t[2] + t[0], b = t[1] - t[2] - t[5];
    Lanes c = t[3] + t[4] + t[0], e = 2 * (t[3] - t[4]);
    d[0] = 4 * t[0], d[1] = -4 * b - e, d[2] = -4 * a - c;
    d[3] = b + e - 4 * t[5], d[4] = a + c - t[0], d[5] = t[5];
  }
};

struct Filter {  // G
  static constexpr int FROM = 3, TO = 6;
  static INLINE void apply(const Lanes *w, Lanes *u) {
    Lanes a = w[0] + w[2], b = w[0] + 4 * w[2];
    u[0] = w[0] / 4, u[1] = (a + w[1]) / -6, u[2] = (a - w[1]) / -6;
    u[3] = (b + 2 * w[1]) / 24, u[4] = (b - 2 * w[1]) / 24, u[5] = w[2];
  }
};

struct FilterGradient {  // G'
  static constexpr int FROM = 6, TO = 3;
  static INLINE void apply(const Lanes *u, Lanes *w) {
    Lanes a = u[1] + u[2], b = u[3] + u[4];
    w[0] = (6 * u[0] - 4 * a + b) / 24;
    w[1] = (2 * (u[2] - u[1]) + u[3] - u[4]) / 12, w[2] = (b - a) / 6 + u[5];
  }
};

// Down the columns of a tile, then along its rows.
template <class Transform, class Read, class Write>
INLINE void transform(Read read, Write write) {
  constexpr int FROM = Transform::FROM, TO = Transform::TO;
  Lanes half[TO][FROM], from[FROM], to[TO];
  UNROLLED for (int x = 0; x < FROM; x++) {
    UNROLLED for (int y = 0; y < FROM; y++) from[y] = read(y, x);
    Transform::apply(from, to);
    UNROLLED for (int y = 0; y < TO; y++) half[y][x] = to[y];
  }
  UNROLLED for (int y = 0; y < TO; y++) {
    Transform::apply(half[y], to);
    UNROLLED for (int x = 0; x < TO; x++) write(y, x, to[x]);
  }
}

// c = a b, or c += a b, for M x K and K x N, where a[i][k] lies at i * ROW + k * STEP.
// A block of c stays in half of the registers, and `between` runs before each.
constexpr int BLOCK = LANES * LANES, WIDEST = BLOCK / 4;
template <int M, int K, int N, int ROW, int STEP, bool ADD, class Between>
INLINE void multiply(float *a, float *b, float *c, Between &between) {
  constexpr int WIDE = std::min(N, WIDEST) / LANES, TALL = LANES / WIDE;
  for (int top = 0; top < M; top += TALL, a += TALL * ROW, c += TALL * N)
    for (int left = 0; left < N; left += WIDE * LANES) {
      between();
      Lanes block[TALL][WIDE], row[WIDE];
      UNROLLED for (int i = 0; i < TALL; i++)
        UNROLLED for (int j = 0; j < WIDE; j++)
          block[i][j] = ADD ? at(c + i * N + left + j * LANES) : Lanes{};
      _Pragma("GCC unroll 4") for (int k = 0; k < K; k++) {  // any further, and registers spill
        UNROLLED for (int j = 0; j < WIDE; j++) row[j] = at(b + k * N + left + j * LANES);
        UNROLLED for (int i = 0; i < TALL; i++)
          UNROLLED for (int j = 0; j < WIDE; j++) block[i][j] += a[i * ROW + k * STEP] * row[j];
      }
      UNROLLED for (int i = 0; i < TALL; i++)
        UNROLLED for (int j = 0; j < WIDE; j++) at(c + i * N + left + j * LANES) = block[i][j];
    }
}
