#pragma once

#include <span>

#include "training/backward.h"
#include "training/tape.h"

namespace tritium {

// One window's way up through a decoder and back down, with all the memory that it needs.
class WindowPass {
 public:
  WindowPass(Arena& arena, Processor& processor, const Decoder& decoder, GradientSink& sink, size_t tokens,
             bool recompute, Compute compute = Compute::kExact);

  void prepare() { forward_.prepare(); }

  // Returns logits[tokens x vocab], which the caller replaces with their gradient.
  Matrix forward(std::span<const uint32_t> tokens) const;
  // Tells the sink of every layer. The head and the embedding are left to the caller.
  void backward() const;

  // [tokens x hidden] each
  Matrix headInput() const { return headInput_; }
  Matrix embeddingGradient() const { return backward_.streamGradient(); }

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
