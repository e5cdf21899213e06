#pragma once

#include <functional>
#include <vector>

#include "kernels/processor.h"
#include "model/decoder.h"

namespace tritium {

// A decoder's matrices as a model's files hold them, each in the smallest form that keeps its values.
class StoredWeights {
 public:
  // kPacked is smaller and generates faster, but its size is known only once it is loaded, and it has no fast
  // backward pass.
  enum class Quantised { kAsBytes, kPacked };

  // Adds every matrix to the decoder, and reads nothing.
  StoredWeights(Arena& arena, Decoder& decoder, const ModelSource& source,
                Quantised form = Quantised::kAsBytes);

  void load(Processor& processor, const ModelSource& source) const;

 private:
  std::vector<std::function<void(Processor&, const ModelSource&)>> loaders_;
};

}  // namespace tritium
