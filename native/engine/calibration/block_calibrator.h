#pragma once

#include <optional>

#include "blocks/block_file.h"
#include "calibration/channel_scales.h"
#include "calibration/error_feedback.h"
#include "calibration/observer.h"

namespace tritium {

// Estimates what each block grid would cost a model's matrices, and rounds them to the chosen ones.
class BlockCalibrator {
 public:
  BlockCalibrator(Processor& processor, const ModelSource& source, size_t length, Compute compute);
  static size_t peakBytes(Processor& processor, const ModelSource& source, size_t length, Compute compute);

  // Takes all windows before any call below.
  Observer& observer() { return observer_; }
  // Returns the loss per token, in nats, that each grid is expected to add. It rounds a sample of the rows.
  std::vector<double> estimateDamage(size_t matrix, std::span<const BlockGrid> grids);
  // Rescales and rounds a matrix, and writes it as `blocks`.
  void quantise(size_t matrix, const BlockGrid& grid, const FilePosition& target, bool hasRemainders);
  // Writes the norms of the residual stream that go with the rescaled matrices.
  void writeNorms(std::span<const FilePosition> targets);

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
  const ErrorFeedback& feedbackFor(size_t matrix, const BlockGrid& grid);
  const ChannelScales& scales();

  Processor& processor_;
  ModelSource source_;
  Architecture architecture_;
  Observer observer_;
  std::optional<ChannelScales> scales_;
  Arena arena_;
  Matrix factor_;
  FeedbackKey key_{};
  std::optional<ErrorFeedback> feedback_;
};

}  // namespace tritium
