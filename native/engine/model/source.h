// Reads a model's tensors from its files, as checked f32 rows.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "blocks/grid.h"
#include "blocks/stock_layout.h"
#include "model/architecture.h"
#include "support/file.h"
#include "support/thread_pool.h"

namespace tritium {

enum class Encoding { kF32, kF16, kBf16, kSaltRows, kLadder, kLadderStart, kBlocks };

struct TensorSource {
  FilePosition position;
  Encoding encoding;
  size_t planes = 0;           // for kSaltRows
  size_t bytes = 0;            // for kLadder
  BlockGrid grid{};            // for kBlocks
  bool hasRemainders = false;  // for kBlocks
  // For kBlocks that lie in a GGUF file as llama.cpp stores them.
  std::optional<StockLayout> stock{};

  bool isLadder() const { return encoding == Encoding::kLadder || encoding == Encoding::kLadderStart; }
};

// Net2Wider: unit j of every layer copies sourceIndices[j], and its `down` column is scaled by shares[j].
struct Widening {
  std::vector<uint32_t> sourceIndices;
  std::vector<float> shares;
};

struct ModelSource {
  Architecture stored;
  std::map<std::string, TensorSource> tensors;
  std::optional<Widening> widening;

  // The architecture after widening.
  Architecture loaded() const;

  const TensorSource& tensor(const std::string& name) const;
  // Returns null if the model lacks that matrix.
  const TensorSource* findMatrix(size_t index) const;
  void readVector(const std::string& name, std::span<float> target) const;

  // Receives rows[count x cols], with count <= kPanel. Returns false if a row is too large to quantise.
  using RowConsumer = std::function<bool(size_t first, size_t count, const float* rows)>;
  // Reads a matrix, widened if required, and passes its rows to `consume` in parallel.
  void readMatrix(size_t index, ThreadPool& pool, const RowConsumer& consume) const;
};

}  // namespace tritium
