#include "training/loss.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace tritium {

double crossEntropy(Processor& processor, Matrix logits, const float* teacher) {
  const Kernels& kernels = processor.kernels;
  const size_t vocab = logits.cols;
  const float share = 1 / static_cast<float>(logits.rows);
  std::vector<double> losses(logits.rows);

  processor.forEachRow(logits.rows, vocab, [&](size_t token) {
    float* row = logits.row(token);
    const float* target = teacher + token * vocab;
    // With the peak at zero both terms of the loss are positive, so nothing cancels.
    const float peak = kernels.largest(row, vocab);
    for (size_t i = 0; i < vocab; ++i) row[i] -= peak;
    const double expectedLogit = kernels.dot(target, row, vocab);
    const float mass = kernels.sum(target, vocab);
    const double partition = kernels.softmax(row, vocab, 1);
    losses[token] = mass * std::log(partition) - expectedLogit;
    for (size_t i = 0; i < vocab; ++i) row[i] = share * (row[i] * mass - target[i]);
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(logits.rows);
}

}  // namespace tritium
