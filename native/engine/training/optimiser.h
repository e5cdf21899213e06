#pragma once

#include <span>
#include <vector>

#include "training/gradient_sink.h"
#include "training/parameters.h"
#include "training/weight_gradients.h"

namespace tritium {

// Computes weight gradients and applies AdamW, one tile of rows at a time. In fused mode each tile's gradient
// is computed, applied and requantised while it is in cache, so the full gradient is never stored. Otherwise
// gradients accumulate over a step's windows, and no weight changes until `finishStep`. Weights without
// masters need no stored gradient then either, since each tile is reduced to its gains' gradient at once.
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
  void onLinearGradients(std::initializer_list<Output> outputs, Matrix input) override {
    computeGradients(outputs, input, {});
  }
  void onNormGradient(size_t norm, Matrix outputGradient, Matrix input) override;
  // Takes logitGradient[tokens x vocab] and headInput[tokens x hidden]. Call it last: a tied head and
  // embedding get one update, which needs both gradients.
  void onHeadAndEmbeddingGradients(Matrix logitGradient, Matrix headInput, const Lookup& lookup);

  // Returns the L2 norm of the whole gradient. Valid after the last window, and not in fused mode.
  double gradientNorm() const;
  // Applies all remaining updates, with gradients multiplied by `clip`.
  void finishStep(float clip);

  bool isFused() const { return fused_; }

 private:
  void computeGradients(std::initializer_list<Output> outputs, Matrix input, const Lookup& lookup);
  OutputMode tileMode() const { return storesGradient_ ? mode_ : OutputMode::kOverwrite; }
  Matrix gradientTile(size_t matrix, size_t firstRow, size_t thread) const;
  void finishTile(size_t matrix, size_t firstRow, Matrix tile, const Lookup& lookup);
  void applyTile(size_t matrix, size_t firstRow, Matrix tile);
  [[noreturn]] void failUpdate(const std::string& name) const;

  struct Entry {
    Matrix gradient;  // null data unless it is stored
    size_t firstTile;
  };

  Processor& processor_;
  Parameters& parameters_;
  bool fused_;
  bool storesGradient_;
  WeightGradients weightGradients_;
  std::vector<Entry> matrices_;
  std::vector<Matrix> scratch_;       // unless the gradient is stored, a tile for each thread
  std::vector<double> squaredNorms_;  // unless fused, each tile's share of the squared norm
  Update update_{};
  OutputMode mode_ = OutputMode::kOverwrite;
  bool lastWindow_ = false;
};

}  // namespace tritium
