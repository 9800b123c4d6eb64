// A ResNet's layer over a whole batch: the ReLU before a convolution, and the BatchNorm after it.
// The compiler is given IN and OUT (channels), SIDE (of x), STRIDE, TILES (held at once), LANES
// (in a vector), and STEM (x is the padded image, which has no activation and no gradient).
// Tensors are contiguous, with channels last. convolution.h explains those that it is passed.

#include <cmath>
#include <vector>

#include "convolution.h"

// What BatchNorm makes of a batch. Its first two rows are the next layer's `affine`.
struct Statistics {
  float scale[OUT], shift[OUT], mean[OUT], unbiased_variance[OUT], inverse_deviation[OUT];
};

static float *planes_of(Workspace *work, float *weight, bool transposed) {
  float *planes = work->weights;
  int columns = transposed ? IN : OUT;
  for (int place = 0; place < IN * OUT; place += LANES) {
    int row = place / columns, column = place % columns;
    transform<Filter>(
        [&](int y, int x) {
          float *tap = weight + (3 * y + x) * IN;
          if (transposed) return at(tap + row * 9 * IN + column);
          Lanes found;
          UNROLLED for (int i = 0; i < LANES; i++) found[i] = tap[(column + i) * 9 * IN + row];
          return found;
        },
        [&](int y, int x, Lanes v) { at(planes + (6 * y + x) * IN * OUT + place) = v; });
  }
  return planes;
}

// Each thread takes a fixed share of the images, so that a pass can be repeated exactly.
template <class Share>
static std::vector<Workspace *> in_parallel(long threads, long images, Share share) {
  static thread_local std::vector<Workspace> kept;
  kept.resize(threads);
  std::vector<Workspace *> works;
  for (Workspace &work : kept) works.push_back(&work);
#pragma omp parallel for num_threads(threads)
  for (long part = 0; part < threads; part++)
    share(works[part], images * part / threads, images * (part + 1) / threads);
  for (long part = 1; part < threads; part++)
    for (int i = 0; i < 2 * std::max(IN, OUT); i++) works[0]->sums[i] += works[part]->sums[i];
  return works;
}

static double pixels(long images) { return images * (SIDE / STRIDE) * (SIDE / STRIDE); }

extern "C" void forward(long threads, long images, double epsilon, float *x, float *affine,
                        float *held, float *held_affine, float *shortcut, float *a, float *weight,
                        float *gain, float *bias, float *z, Statistics *found) {
  double *sums = in_parallel(threads, images, [&](Workspace *work, long start, long end) {
    convolve(work, start, end, x, affine, {held, held_affine}, shortcut, a,
             planes_of(work, weight, false), z);
  })[0]->sums;
  double count = pixels(images);
  for (int c = 0; c < OUT; c++) {
    double mean = sums[c] / count, variance = std::max(sums[OUT + c] / count - mean * mean, 0.0);
    double inverse = 1 / std::sqrt(variance + epsilon);
    found->scale[c] = gain[c] * inverse, found->shift[c] = bias[c] - mean * gain[c] * inverse;
    found->mean[c] = mean, found->unbiased_variance[c] = variance * count / (count - 1);
    found->inverse_deviation[c] = inverse;
  }
}

// `sums` holds those of `gradient`, and is given those of `passed` for the layer before.
// Unless it `trains`, `found` holds running statistics, which the batch does not move.
extern "C" void backward(long threads, long images, long trains, float *x, float *affine,
                         float *held, float *held_affine, float *a, float *weight, float *z,
                         Statistics *found, float *gradient, float *bypass, float *passed,
                         double *sums, float *of_weight, float *of_gain, float *of_bias) {
  float through[3][OUT];
  for (int c = 0; c < OUT; c++) {
    double scale = found->scale[c], mean = found->mean[c], inverse = found->inverse_deviation[c];
    of_bias[c] = sums[c], of_gain[c] = (sums[OUT + c] - mean * sums[c]) * inverse;
    double slope = -scale * of_gain[c] * inverse * trains / pixels(images);
    through[0][c] = scale, through[1][c] = slope;
    through[2][c] = -scale * sums[c] * trains / pixels(images) - slope * mean;
  }
  auto works = in_parallel(threads, images, [&](Workspace *work, long start, long end) {
    differentiate(work, start, end, x, affine, {held, held_affine}, a, z, gradient, bypass, passed,
                  reinterpret_cast<float *>(through), planes_of(work, weight, true));
  });
  std::copy_n(works[0]->sums, 2 * IN, sums);
#pragma omp parallel for num_threads(threads)
  for (int place = 0; place < IN * OUT; place += LANES)
    transform<FilterGradient>(
        [&](int y, int x) {
          Lanes total = {};
          for (Workspace *work : works) total += at(work->weight_gradient[6 * y + x] + place);
          return total;
        },
        [&](int y, int x, Lanes v) {
          float *tap = of_weight + (3 * y + x) * IN + place / OUT;
          UNROLLED for (int i = 0; i < LANES; i++) tap[(place % OUT + i) * 9 * IN] = v[i];
        });
}
