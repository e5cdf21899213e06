#include "packed/packed_linear.h"

#include <algorithm>

#include "packed/packed_weights.h"
#include "support/numbers.h"

namespace tritium {
namespace {

// A thread reads ahead within a task, so few and long tasks are fastest. Several for each thread still even
// out a thread that starts late.
constexpr size_t kTasksPerThread = 2;
constexpr size_t kMaxTaskPanels = 32;

size_t panelCount(const LinearOutput& output) { return ceilDiv(output.weights.rows, kPanel); }

}  // namespace

bool multiplyOneToken(Processor& processor, std::span<const LinearOutput> outputs, const float* input) {
  size_t panels = 0;
  for (const LinearOutput& output : outputs) {
    if (output.weights.packed() == nullptr) return false;
    panels += panelCount(output);
  }
  const size_t grain = std::min(kMaxTaskPanels, ceilDiv(panels, kTasksPerThread * processor.pool.size()));
  processor.pool.runRanges(panels, grain, [&](size_t panel, size_t count, size_t) {
    for (auto output = outputs.begin(); count > 0; ++panel, --count) {
      for (; panel >= panelCount(*output); ++output) panel -= panelCount(*output);
      const size_t slot = panel * kPanel;
      float sums[kPanel];
      processor.kernels.multiplyPacked(sums, output->weights.packed()->panelOf(slot), input);
      std::copy_n(sums, std::min(kPanel, output->weights.rows - slot), output->values.data + slot);
    }
  });
  restoreRowOrder(processor, outputs);
  return true;
}

void restoreRowOrder(Processor& processor, std::span<const LinearOutput> outputs) {
  for (const LinearOutput& output : outputs) {
    const PackedWeights* weights = output.weights.packed();
    if (weights == nullptr || !weights->isReordered()) continue;
    processor.forEachRow(output.values.rows, weights->rows,
                         [&](size_t token) { weights->restoreRowOrder(output.values.row(token)); });
  }
}

}  // namespace tritium
