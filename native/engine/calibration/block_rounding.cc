#include "calibration/block_rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace tritium {
namespace {

// Candidates differ in their slack: how many levels lie unused beyond a group's extreme weight. A negative
// slack clips that weight.
struct SlackRange {
  float lowest;
  float highest;
  size_t count;

  float operator[](size_t index) const { return lowest + (highest - lowest) * index / (count - 1); }
};
// Without offsets each slack is tried with both signs, and with offsets each pair of slacks at the two ends.
constexpr SlackRange kFineSlack{-1.25f, 1, 32};
constexpr SlackRange kCoarseSlack{-0.5f, 1.5f, 16};
constexpr SlackRange kOffsetSlack{-0.25f, 0.75f, 6};

SlackRange slackFor(const BlockGrid& grid) {
  if (grid.hasOffsets()) return kOffsetSlack;
  return grid.levels.size() <= 4 ? kCoarseSlack : kFineSlack;
}

constexpr size_t kMaxGroupSize = 64;

// A value for each row.
using Lanes = std::array<float, kPanel>;

// weight = step * level - offset
struct Placement {
  Lanes steps{};
  Lanes offsets{};
};

float roundedToHalf(float value) { return halfToFloat(floatToSignedHalf(value)); }

// Returns the multiple of `scale` nearest to `value`, as a multiplier within the bounds.
float nearestMultiplier(float value, float scale, float lowest, float highest) {
  constexpr float kRounder = 0x1.8p23f;
  const float ratio = scale == 0 ? 0 : value / scale;
  return (std::min(highest, std::max(lowest, ratio)) + kRounder) - kRounder;
}

// Works on the transposed rows, with the columns in the feedback's order.
class Rounder {
 public:
  Rounder(const Kernels& kernels, const ErrorFeedback& feedback, const BlockGrid& grid, const float* weights,
          size_t rows);

  RoundedRows run() &&;

 private:
  void roundBlock(size_t first, size_t end);
  Placement chooseBlockScales(size_t first, size_t end);
  // These work on the group whose places start at `first`. `scales` are its block's, as steps and offsets.
  void roundGroup(size_t first, const Placement& scales);
  void gatherTargets(size_t first);
  Placement search(size_t first, const Placement* scales);
  Placement candidate(size_t index, const Lanes& lowest, const Lanes& highest) const;
  void snap(Placement& placement, const Placement& scales) const;
  void tryPlacement(size_t first, const Placement& placement, bool withFeedback);
  void storeScales(size_t col, const Placement& placement, const Placement& scales);
  void storeCodes(size_t first);

  Matrix errors() { return {errors_.data(), cols_, kPanel, kPanel}; }

  const Kernels& kernels_;
  const ErrorFeedback& feedback_;
  const BlockGrid& grid_;
  const size_t rows_;
  const size_t cols_;
  // Whether a group's step and offset are the block's own f16 values.
  const bool isDirect_;
  const SlackRange slack_;
  const std::vector<float> levels_;
  const std::array<uint8_t, 256> codeOfLevel_;
  std::vector<float> costs_;    // by place
  std::vector<float> weights_;  // [places x kPanel]
  // [places x kPanel]: a place's feedback until it is rounded, and then its error.
  std::vector<float> errors_;
  RoundedRows result_;

  // One group's targets and latest trial, as GroupTrial describes them.
  using GroupLanes = std::array<float, kMaxGroupSize * kPanel>;
  alignas(64) GroupLanes targets_, positions_, chosen_, trialErrors_;
  Lanes losses_;
};

Rounder::Rounder(const Kernels& kernels, const ErrorFeedback& feedback, const BlockGrid& grid,
                 const float* weights, size_t rows)
    : kernels_(kernels),
      feedback_(feedback),
      grid_(grid),
      rows_(rows),
      cols_(feedback.order().size()),
      isDirect_(grid.groupsPerBlock() == 1 && grid.minMultiplier == grid.maxMultiplier &&
                grid.maxOffsetMultiplier <= 1),
      slack_(slackFor(grid)),
      levels_(grid.levels.begin(), grid.levels.end()),
      codeOfLevel_(grid.codeOfLevel()),
      weights_(cols_ * kPanel),
      errors_(cols_ * kPanel),
      result_{{grid, rows, cols_, true}, std::vector<float>(rows), std::vector<float>(rows * cols_)} {
  for (size_t place = 0; place < cols_; ++place) {
    const size_t col = feedback.order()[place];
    costs_.push_back(feedback.costs()[col]);
    for (size_t row = 0; row < rows; ++row) weights_[place * kPanel + row] = weights[row * cols_ + col];
  }
}

RoundedRows Rounder::run() && {
  for (size_t end = cols_; end > 0;) {
    const size_t firstCol = feedback_.order()[end - 1] / grid_.blockSize * grid_.blockSize;
    const size_t first = end - std::min(grid_.blockSize, cols_ - firstCol);
    roundBlock(first, end);
    end = first;
  }
  return std::move(result_);
}

void Rounder::roundBlock(size_t first, size_t end) {
  // The feedback comes in pieces that stay in cache.
  constexpr size_t kPlaces = 256;
  for (size_t from = end; from < cols_; from += kPlaces) {
    feedback_.propagate(kernels_, errors(), first, end - first, from, std::min(cols_, from + kPlaces));
  }
  const Placement scales = isDirect_ ? Placement{} : chooseBlockScales(first, end);
  for (size_t groupEnd = end; groupEnd > first; groupEnd -= grid_.groupSize) {
    feedback_.propagate(kernels_, errors(), groupEnd - grid_.groupSize, grid_.groupSize, groupEnd, end);
    roundGroup(groupEnd - grid_.groupSize, scales);
  }
}

// Gives the largest multiplier to the group that wants the largest step, and likewise for the offsets.
Placement Rounder::chooseBlockScales(size_t first, size_t end) {
  Placement scales;
  for (size_t group = first; group < end; group += grid_.groupSize) {
    gatherTargets(group);
    const Placement wanted = search(group, nullptr);
    for (size_t row = 0; row < kPanel; ++row) {
      if (std::abs(wanted.steps[row]) > std::abs(scales.steps[row])) scales.steps[row] = wanted.steps[row];
      scales.offsets[row] = std::max(scales.offsets[row], wanted.offsets[row]);
    }
  }
  const int largest = -grid_.minMultiplier > grid_.maxMultiplier ? grid_.minMultiplier : grid_.maxMultiplier;
  for (float& step : scales.steps) step = roundedToHalf(step / largest);
  for (float& offset : scales.offsets)
    offset = roundedToHalf(offset / std::max(1, grid_.maxOffsetMultiplier));
  return scales;
}

void Rounder::roundGroup(size_t first, const Placement& scales) {
  gatherTargets(first);
  const Placement best = search(first, &scales);
  tryPlacement(first, best, true);
  std::copy_n(trialErrors_.begin(), grid_.groupSize * kPanel, &errors_[first * kPanel]);
  for (size_t row = 0; row < rows_; ++row) result_.losses[row] += losses_[row];
  storeScales(feedback_.order()[first], best, isDirect_ ? best : scales);
  storeCodes(first);
}

void Rounder::gatherTargets(size_t first) {
  for (size_t i = 0; i < grid_.groupSize * kPanel; ++i)
    targets_[i] = weights_[first * kPanel + i] + errors_[first * kPanel + i];
}

// Returns each row's candidate of least loss. Without `scales` it is a first look, with neither the grid's
// limits on steps nor feedback.
Placement Rounder::search(size_t first, const Placement* scales) {
  Lanes lowest{};
  Lanes highest;
  std::copy_n(targets_.begin(), kPanel, highest.begin());
  for (size_t col = 0; col < grid_.groupSize; ++col) {
    for (size_t row = 0; row < kPanel; ++row) {
      const float target = targets_[col * kPanel + row];
      lowest[row] = std::min(lowest[row], target);
      highest[row] = std::max(highest[row], target);
    }
  }

  Placement best;
  Lanes least{};
  const size_t candidates = grid_.hasOffsets() ? slack_.count * slack_.count : 2 * slack_.count;
  for (size_t index = 0; index < candidates; ++index) {
    Placement placement = candidate(index, lowest, highest);
    if (scales != nullptr) snap(placement, *scales);
    tryPlacement(first, placement, scales != nullptr);
    for (size_t row = 0; row < kPanel; ++row) {
      if (index > 0 && !(losses_[row] < least[row])) continue;
      least[row] = losses_[row];
      best.steps[row] = placement.steps[row];
      best.offsets[row] = placement.offsets[row];
    }
  }
  return best;
}

// `lowest` and `highest` are the group's extreme targets, except that `lowest` is at most zero.
Placement Rounder::candidate(size_t index, const Lanes& lowest, const Lanes& highest) const {
  Placement placement;
  if (grid_.hasOffsets()) {
    const float below = slack_[index / slack_.count];
    const float span = levels_.back() - levels_[0] + below + slack_[index % slack_.count];
    for (size_t row = 0; row < kPanel; ++row) {
      placement.steps[row] = (highest[row] - lowest[row]) / span;
      placement.offsets[row] = std::max(0.0f, (levels_[0] - below) * placement.steps[row] - lowest[row]);
    }
    return placement;
  }
  const float top = std::max(-levels_[0], levels_.back());
  const float reach = top + std::min(top / 2, levels_[1] - levels_[0]) * slack_[index % slack_.count];
  const float divisor = index < slack_.count ? reach : -reach;
  for (size_t row = 0; row < kPanel; ++row)
    placement.steps[row] = std::max(highest[row], -lowest[row]) / divisor;
  return placement;
}

// Moves a placement to the nearest that the grid can store.
void Rounder::snap(Placement& placement, const Placement& scales) const {
  const auto snapLanes = [this](Lanes& values, const Lanes& units, float lowest, float highest) {
    if (isDirect_) {
      for (float& value : values) value = roundedToHalf(value);
      return;
    }
    for (size_t row = 0; row < kPanel; ++row)
      values[row] = units[row] * nearestMultiplier(values[row], units[row], lowest, highest);
  };
  snapLanes(placement.steps, scales.steps, grid_.minMultiplier, grid_.maxMultiplier);
  if (grid_.hasOffsets()) snapLanes(placement.offsets, scales.offsets, 0, grid_.maxOffsetMultiplier);
}

void Rounder::tryPlacement(size_t first, const Placement& placement, bool withFeedback) {
  kernels_.tryGroup({.size = grid_.groupSize,
                     .weights = &weights_[first * kPanel],
                     .targets = targets_.data(),
                     .costs = &costs_[first],
                     .feedback = withFeedback ? feedback_.factor().row(first) + first : nullptr,
                     .feedbackStride = feedback_.factor().stride,
                     .levels = levels_.data(),
                     .levelCount = levels_.size(),
                     .steps = placement.steps.data(),
                     .offsets = placement.offsets.data(),
                     .positions = positions_.data(),
                     .chosen = chosen_.data(),
                     .errors = trialErrors_.data(),
                     .losses = losses_.data()});
}

// Stores the scales and multipliers of the group that holds column `col`.
void Rounder::storeScales(size_t col, const Placement& placement, const Placement& scales) {
  BlockRows& stored = result_.blocks;
  for (size_t row = 0; row < rows_; ++row) {
    const size_t block = row * grid_.blocks(cols_) + col / grid_.blockSize;
    const size_t group = row * grid_.groups(cols_) + col / grid_.groupSize;
    stored.scales[block] = floatToSignedHalf(scales.steps[row]);
    stored.multipliers[group] = static_cast<int8_t>(
        nearestMultiplier(placement.steps[row], scales.steps[row], grid_.minMultiplier, grid_.maxMultiplier));
    if (!grid_.hasOffsets()) continue;
    stored.offsets[block] = floatToSignedHalf(scales.offsets[row]);
    stored.offsetMultipliers[group] = static_cast<uint8_t>(
        nearestMultiplier(placement.offsets[row], scales.offsets[row], isDirect_, grid_.maxOffsetMultiplier));
  }
}

// Stores the latest trial's codes and remainders.
void Rounder::storeCodes(size_t first) {
  for (size_t row = 0; row < rows_; ++row) {
    for (size_t place = 0; place < grid_.groupSize; ++place) {
      const float level = chosen_[place * kPanel + row];
      const float excess = positions_[place * kPanel + row] - level;
      const size_t code = codeOfLevel_[static_cast<uint8_t>(static_cast<int>(level))];
      const size_t upper = std::clamp<size_t>(code + (excess > 0), 1, levels_.size() - 1);
      const float unit = (levels_[upper] - levels_[upper - 1]) * kRemainderUnit;
      const size_t index = row * cols_ + feedback_.order()[first + place];
      result_.errors[index] = trialErrors_[place * kPanel + row];
      result_.blocks.codes[index] = static_cast<uint8_t>(code);
      result_.blocks.remainders[index] =
          static_cast<int8_t>(nearestMultiplier(excess, unit, -kMaxRemainder, kMaxRemainder));
    }
  }
}

}  // namespace

RoundedRows roundToGrid(const Kernels& kernels, const ErrorFeedback& feedback, const BlockGrid& grid,
                        const float* weights, size_t rows) {
  return Rounder(kernels, feedback, grid, weights, rows).run();
}

}  // namespace tritium
