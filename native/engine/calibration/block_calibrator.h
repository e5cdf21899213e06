#pragma once

#include <optional>

#include "blocks/grid.h"
#include "calibration/error_feedback.h"
#include "calibration/observer.h"

namespace tritium {

// Estimates what each block grid would cost a model's matrices, and rounds them to the chosen ones.
class BlockCalibrator {
 public:
  BlockCalibrator(Processor& processor, const ModelSource& source, size_t length, Compute compute);
  static size_t peakBytes(Processor& processor, const ModelSource& source, size_t length, Compute compute);

  // Takes all windows before either call below.
  Observer& observer() { return observer_; }
  // Returns the loss per token, in nats, that each grid is expected to add. It rounds a sample of the rows.
  std::vector<double> estimateDamage(size_t matrix, std::span<const BlockGrid> grids);
  // Rounds a matrix, and writes it as `blocks`.
  void quantise(size_t matrix, const BlockGrid& grid, const FilePosition& target, bool hasRemainders);

 private:
  // What a factorisation depends on.
  struct FeedbackKey {
    size_t hessian;
    size_t blockSize;
    size_t groupSize;

    bool operator==(const FeedbackKey&) const = default;
  };

  MatrixShape checkedShape(size_t matrix, std::span<const BlockGrid> grids) const;
  FeedbackKey feedbackKey(size_t matrix, const BlockGrid& grid);
  // Only the latest factorisation is kept, since one of a large model takes hundreds of megabytes.
  const ErrorFeedback& feedbackFor(const FeedbackKey& key);

  Processor& processor_;
  ModelSource source_;
  Architecture architecture_;
  Observer observer_;
  Arena arena_;
  Matrix factor_;
  FeedbackKey key_{};
  std::optional<ErrorFeedback> feedback_;
};

}  // namespace tritium
