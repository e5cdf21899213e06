#pragma once

#include <functional>
#include <vector>

#include "kernels/processor.h"
#include "model/decoder.h"

namespace tritium {

// A decoder's matrices as a model's files hold them, each in the smallest form that keeps its values.
class StoredWeights {
 public:
  // Adds every matrix to the decoder, and reads nothing.
  StoredWeights(Arena& arena, Decoder& decoder, const ModelSource& source);

  void load(Processor& processor, const ModelSource& source) const;

 private:
  std::vector<std::function<void(Processor&, const ModelSource&)>> loaders_;
};

}  // namespace tritium
