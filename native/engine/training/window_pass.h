#pragma once

#include <span>

#include "training/backward.h"
#include "training/tape.h"

namespace tritium {

// The forward and backward pass of one window, with all the memory that they need.
class WindowPass {
 public:
  WindowPass(Arena& arena, Processor& processor, const Decoder& decoder, GradientSink& sink, size_t tokens,
             bool recompute, Compute compute = Compute::kExact);

  void prepare() { forward_.prepare(); }

  // Runs the whole decoder and returns logits[tokens x vocab], which the caller replaces with their gradient.
  Matrix forward(std::span<const uint32_t> tokens) const;
  // Backpropagates that gradient and reports every layer to the sink. The caller reports the head and the
  // embedding.
  void backward() const;

  // Both are [tokens x hidden].
  Matrix headInput() const { return headInput_; }
  Matrix embeddingGradient() const { return backward_.residualGradient(); }

 private:
  void runLayers(size_t first, size_t end) const;

  Processor& processor_;
  const Decoder& decoder_;
  Tape tape_;
  Matrix headInput_;
  Matrix logits_;
  ForwardPass forward_;
  BackwardPass backward_;
};

}  // namespace tritium
