// One thread's share of a layer: a = relu(x * scale + shift + shortcut), z = conv(a).
// A band is four rows of pixels. The batch is one long run of bands, taken a group at a time.

#include <algorithm>
#include <cstring>

#include "transforms.h"

constexpr int ACROSS = SIDE / 4, GROUP = TILES / ACROSS, LINE = 16;
constexpr long IN_ROW = SIDE * IN, OUT_ROW = SIDE / STRIDE * OUT;
constexpr long IN_BAND = 4 * IN_ROW, OUT_BAND = 4 / STRIDE * OUT_ROW;

// The rows that a band touches, with a margin of zeros. Rows beyond the image share a spare one.
struct Ring {
  alignas(64) float rows[9][IN_ROW + 2 * IN];
  float *row(long index) { return rows[index % 8] + IN; }
  void around(long band, float **found) {
    for (int y = 0; y < 6; y++) found[y] = rows[(4 * band + y + 7) % 8];
    if (band % ACROSS == 0) found[0] = rows[8];
    if (band % ACROSS == ACROSS - 1) found[5] = rows[8];
  }
};

struct Workspace {  // a line is added to each plane, or all 36 would share a few sets of the cache
  alignas(64) float in[36][TILES * IN + LINE], out[36][TILES * OUT + LINE];
  alignas(64) float weights[36 * IN * OUT], weight_gradient[36][IN * OUT];
  Ring activations, gradients;
  double sums[2 * std::max(IN, OUT)];
};

// Outputs at a stride of 2 need neither the last row of planes nor the last column.
constexpr int NEEDED = 7 - STRIDE;
constexpr bool needed(int plane) { return plane / 6 < NEEDED && plane % 6 < NEEDED; }

// Fetches the next group's pixels while this group's products keep the processor busy.
template <int PRODUCTS, int INS, int OUTS>
struct Prefetch {
  static constexpr int CALLS = NEEDED * NEEDED * PRODUCTS * TILES * std::max(IN, OUT) / BLOCK;
  float *ins[INS], *outs[OUTS];
  long band, call = 0;
  template <long BAND>
  INLINE void fetch(float *start) {
    constexpr long LINES = (GROUP * BAND / LINE + CALLS - 1) / CALLS;
    UNROLLED for (int line = 0; line < LINES; line++)
      __builtin_prefetch(start + band * BAND + (call * LINES + line) * LINE, 0, 2);
  }
  INLINE void operator()() {
    UNROLLED for (float *start : ins) if (start) fetch<IN_BAND>(start);
    UNROLLED for (float *start : outs) if (start) fetch<OUT_BAND>(start);
    call++;
  }
};

// `activate(offset, channel)` gives a. Each row is asked for once.
template <class Activate>
INLINE void transform_inputs(Workspace &work, long first, int bands, Activate activate) {
  for (int slot = 0; slot < bands; slot++) {
    long band = first + slot, last = 4 * band + 3 + (band % ACROSS < ACROSS - 1);
    for (long row = 4 * band + (band % ACROSS > 0); row <= last; row++) {
      float *kept = work.activations.row(row);
      for (int pixel = 0; pixel < IN_ROW; pixel += IN)
        UNROLLED for (int c = 0; c < IN; c += LANES)
          at(kept + pixel + c) = activate(row * IN_ROW + pixel + c, c);
    }
    float *rows[6];
    work.activations.around(band, rows);
    for (int tile = 0; tile < ACROSS; tile++)
      for (int c = 0; c < IN; c += LANES) {
        float *to = work.in[0] + (slot * ACROSS + tile) * IN + c;
        transform<Input>(
            [&](int y, int x) { return at(rows[y] + (4 * tile + x) * IN + c); },
            [&](int y, int x, Lanes v) {
              if (needed(6 * y + x)) at(to + (6 * y + x) * (TILES * IN + LINE)) = v;
            });
      }
  }
}

INLINE Lanes affine_of(float *x, float *affine, int c) {
  return at(x) * at(affine + c) + at(affine + IN + c);
}

// Given another pass's a, or its x and affine, a ReLU is open just where it was open there.
struct Relu {
  float *held, *affine;
  INLINE auto shut(Lanes value, long offset, int c) const {  // a NaN stays
    return (!held ? value : affine ? affine_of(held + offset, affine, c) : at(held + offset)) <= 0;
  }
  INLINE Lanes operator()(Lanes value, long offset, int c) const {
    return shut(value, offset, c) ? Lanes{} : value;
  }
};

INLINE void add_to(double *totals, Lanes value) {
  for (int lane = 0; lane < LANES; lane++) totals[lane] += value[lane];
}

// `affine` is scale and shift. With a shortcut, or on request, a is kept.
// `sums` gets each channel's sum of z, and of its square.
static void convolve(Workspace *work, long start, long end, float *x, float *affine, Relu relu,
                     float *shortcut, float *a, float *weights, float *z) {
  double *sums = work->sums;
  std::memset(sums, 0, sizeof work->sums);
  // A block of whole rows can overwrite those that it was made from, which are in the cache.
  auto product = [=](int p) { return IN == OUT && OUT <= WIDEST ? work->in[p] : work->out[p]; };
  for (long first = start * ACROSS; first < end * ACROSS; first += GROUP) {
    int bands = std::min<long>(GROUP, end * ACROSS - first);
    transform_inputs(*work, first, bands, [=](long offset, int c) {
      if (STEM) return at(x + offset);
      Lanes value = affine_of(x + offset, affine, c);
      value = relu(shortcut ? value + at(shortcut + offset) : value, offset, c);
      if (a) stream(a + offset, value);
      return value;
    });
    Prefetch<1, 4, 1> next{{x, shortcut, relu.held, STREAMS ? nullptr : a},
                           {STREAMS ? nullptr : z}, first + GROUP};
    for (int p = 0; p < 36; p++)
      if (needed(p))
        multiply<TILES, IN, OUT, IN, 1, false>(work->in[p], weights + p * IN * OUT, product(p),
                                               next);
    for (int slot = 0; slot < bands; slot++) {
      Lanes sum[OUT / LANES] = {}, squares[OUT / LANES] = {};
      for (int tile = 0; tile < ACROSS; tile++)
        for (int c = 0; c < OUT; c += LANES) {
          float *from = product(0) + (slot * ACROSS + tile) * OUT + c;
          float *to = z + (first + slot) * OUT_BAND + 4 / STRIDE * tile * OUT + c;
          Lanes plain = {}, squared = {};
          transform<Output>(
              [&](int y, int x) { return at(from + (6 * y + x) * (TILES * OUT + LINE)); },
              [&](int y, int x, Lanes v) {
                if (y % STRIDE || x % STRIDE) return;
                stream(to + y / STRIDE * OUT_ROW + x / STRIDE * OUT, v);
                plain += v, squared += v * v;
              });
          sum[c / LANES] += plain, squares[c / LANES] += squared;
        }
      for (int c = 0; c < OUT; c += LANES)
        add_to(sums + c, sum[c / LANES]), add_to(sums + OUT + c, squares[c / LANES]);
    }
  }
  end_streams();
}

// `gradient` is that of z once normalised, and `through` has the factors that take it back:
// dz = through[0] * gradient + through[1] * z + through[2]. `bypass` is a's gradient by a shortcut.
// `passed`, which may be z itself, becomes the gradient before the ReLU. `sums` gets its sum, and
// that of it times x.
static void differentiate(Workspace *work, long start, long end, float *x, float *affine, Relu relu,
                          float *a, float *z, float *gradient, float *bypass, float *passed,
                          float *through, float *transposed_weights) {
  double *sums = work->sums;
  std::memset(sums, 0, sizeof work->sums);
  std::memset(work->weight_gradient, 0, sizeof work->weight_gradient);
  auto activate = [=](long offset, int c) {
    if (STEM) return at(x + offset);
    return a ? at(a + offset) : relu(affine_of(x + offset, affine, c), offset, c);
  };
  for (long first = start * ACROSS; first < end * ACROSS; first += GROUP) {
    int bands = std::min<long>(GROUP, end * ACROSS - first);
    if (bands < GROUP)  // the unused tiles are multiplied too
      std::memset(work->in, 0, sizeof work->in), std::memset(work->out, 0, sizeof work->out);
    transform_inputs(*work, first, bands, activate);
    for (int slot = 0; slot < bands; slot++)
      for (int tile = 0; tile < ACROSS; tile++)
        for (int c = 0; c < OUT; c += LANES) {
          long corner = (first + slot) * OUT_BAND + 4 / STRIDE * tile * OUT + c;
          float *to = work->out[0] + (slot * ACROSS + tile) * OUT + c;
          transform<OutputGradient>(
              [&](int y, int x) {
                if (y % STRIDE || x % STRIDE) return Lanes{};
                long offset = corner + y / STRIDE * OUT_ROW + x / STRIDE * OUT;
                return at(through + c) * at(gradient + offset) +
                       (at(through + OUT + c) * at(z + offset) + at(through + 2 * OUT + c));
              },
              [&](int y, int x, Lanes v) { at(to + (6 * y + x) * (TILES * OUT + LINE)) = v; });
        }
    Prefetch<2 - STEM, 5, 2> next{{x, a, relu.held, bypass, passed == z ? nullptr : passed},
                                  {z, gradient}, first + GROUP};
    for (int p = 0; p < 36; p++) {
      if (!needed(p)) continue;
      float *in = work->in[p], *out = work->out[p];
      multiply<IN, TILES, OUT, 1, IN, true>(in, out, work->weight_gradient[p], next);
      if constexpr (!STEM)
        multiply<TILES, OUT, IN, OUT, 1, false>(out, transposed_weights + p * IN * OUT, in, next);
    }
    for (int slot = 0; slot < bands && !STEM; slot++) {
      long band = first + slot, last = 4 * band + 2 + (band % ACROSS == ACROSS - 1);
      float *rows[6];
      work->gradients.around(band, rows);
      for (int tile = 0; tile < ACROSS; tile++)
        for (int c = 0; c < IN; c += LANES) {
          float *from = work->in[0] + (slot * ACROSS + tile) * IN + c;
          transform<InputGradient>(
              [&](int y, int x) {
                return needed(6 * y + x) ? at(from + (6 * y + x) * (TILES * IN + LINE)) : Lanes{};
              },
              [&](int y, int x, Lanes v) { at(rows[y] + (4 * tile + x) * IN + c) += v; });
        }
      // The band's last row waits for the next band, which overlaps it.
      Lanes sum[IN / LANES] = {}, products[IN / LANES] = {};
      for (long row = 4 * band - (band % ACROSS > 0); row <= last; row++) {
        float *kept = work->gradients.row(row);
        for (int pixel = 0; pixel < IN_ROW; pixel += IN)
          UNROLLED for (int c = 0; c < IN; c += LANES) {
            long offset = row * IN_ROW + pixel + c;
            Lanes value = at(kept + pixel + c);
            if (bypass) value += at(bypass + offset);
            value = relu.shut(activate(offset, c), offset, c) ? Lanes{} : value;
            sum[c / LANES] += value, products[c / LANES] += value * at(x + offset);
            at(passed + offset) = value, at(kept + pixel + c) = Lanes{};
          }
      }
      for (int c = 0; c < IN; c += LANES)
        add_to(sums + c, sum[c / LANES]), add_to(sums + IN + c, products[c / LANES]);
    }
  }
}
