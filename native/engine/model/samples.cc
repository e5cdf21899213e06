#include "model/samples.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace tritium {
namespace {

double massBelow(std::span<const float> probabilities, float bound) {
  double total = 0;
  for (float p : probabilities) total += p < bound ? p : 0.0f;
  return total;
}

// Returns the smallest probability that is kept exactly: the smallest one not below the t that solves
// sum(min(1, p / t)) = entries. Equal probabilities are treated alike, however the sums round.
float minKeptProbability(std::span<const float> probabilities, size_t entries) {
  if (probabilities.size() <= entries) return 0;
  std::vector<float> top(entries + 1);
  std::ranges::partial_sort_copy(probabilities, top, std::greater{});
  if (top[entries] == 0) return 0;

  // As `kept` counts down, `rest` is the mass of all but the `kept` most likely tokens.
  double rest = massBelow(probabilities, top[entries]);
  rest += double{top[entries]} * static_cast<double>(std::ranges::count(probabilities, top[entries]));
  for (size_t kept = entries - 1; kept > 0; --kept) {
    if (top[kept] > top[entries]) rest += top[kept];
    const double threshold = rest / static_cast<double>(entries - kept);
    if (top[kept - 1] > top[kept] && top[kept - 1] >= threshold) return top[kept - 1];
  }
  return std::numeric_limits<float>::infinity();
}

}  // namespace

std::vector<Sample> sampleRow(std::span<const float> probabilities, size_t entries, double draw) {
  const float bound = minKeptProbability(probabilities, entries);
  const auto isKept = [bound](float p) { return p >= bound && p > 0; };
  const size_t slots = entries - static_cast<size_t>(std::ranges::count_if(probabilities, isKept));
  const double rest = massBelow(probabilities, bound);
  const double threshold = slots == 0 ? 0 : rest / static_cast<double>(slots);
  // Keep the last sampling point below the total, or rounding could put it out of the running sum's reach.
  const double lastPoint = std::nextafter(rest, 0.0);

  std::vector<Sample> samples;
  samples.reserve(entries);
  double running = 0;
  size_t drawn = 0;
  double point = std::min(draw * threshold, lastPoint);
  for (uint32_t token = 0; token < probabilities.size(); ++token) {
    const float p = probabilities[token];
    if (isKept(p)) {
      samples.push_back({token, p});
    } else if ((running += p) > point && drawn < slots) {
      samples.push_back({token, static_cast<float>(threshold)});
      point = std::min((draw + static_cast<double>(++drawn)) * threshold, lastPoint);
    }
  }
  samples.resize(entries);
  return samples;
}

}  // namespace tritium
