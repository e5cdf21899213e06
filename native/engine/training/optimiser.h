#pragma once

#include <span>
#include <vector>

#include "training/gradient_sink.h"
#include "training/parameters.h"
#include "training/weight_gradients.h"

namespace tritium {

// Turns a backward pass into an update, tile by tile. Fused, a tile's gradient is computed, applied and
// requantised while it is in cache, so no whole gradient exists. Otherwise the tiles of a step's windows
// add up in one array, and nothing changes until `finishStep`.
class Optimiser final : public GradientSink {
 public:
  // The gradient[tokens x hidden] of the embedding rows that the tokens looked up.
  struct Lookup {
    std::span<const uint32_t> tokens;
    Matrix gradient;
  };

  Optimiser(Arena& arena, Processor& processor, Parameters& parameters, size_t tokens, bool fused,
            Compute compute);

  void beginWindow(const Update& update, bool first, bool last);
  void takeLinears(std::initializer_list<Output> outputs, Matrix input) override { take(outputs, input, {}); }
  void takeNorm(size_t norm, Matrix outputGradient, Matrix input) override;
  // These come last because, when tied, their one update needs both gradients.
  void takeHeadAndEmbedding(Matrix logitGradient, Matrix headInput, const Lookup& lookup);

  // After the last window, unless it is fused.
  double gradientNorm() const;
  // Applies what is still to be applied.
  void finishStep(float clip);

  bool isFused() const { return fused_; }

 private:
  void take(std::initializer_list<Output> outputs, Matrix input, const Lookup& lookup);
  Matrix tileOf(size_t matrix, size_t firstRow, size_t thread) const;
  void finishTile(size_t matrix, size_t firstRow, Matrix tile, const Lookup& lookup);
  void applyTile(size_t matrix, size_t firstRow, Matrix tile);
  [[noreturn]] void refuseUpdate(const std::string& name) const;

  struct Entry {
    Matrix gradient;  // without memory when fused
    size_t firstTile;
  };

  Processor& processor_;
  Parameters& parameters_;
  bool fused_;
  WeightGradients products_;
  std::vector<Entry> matrices_;
  std::vector<Matrix> scratch_;  // when fused, a tile for each thread
  std::vector<double> squares_;  // otherwise, each tile's share of the squared norm
  Update update_{};
  Mode mode_ = Mode::kOverwrite;
  bool lastWindow_ = false;
};

}  // namespace tritium
