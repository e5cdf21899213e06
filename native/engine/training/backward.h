#pragma once

#include "model/forward.h"
#include "training/optimiser.h"

namespace tritium {

// Carries the gradient of the residual stream down through one window's forward pass. Each matrix is
// updated as soon as the gradient has passed through its old planes.
class BackwardPass {
 public:
  BackwardPass(Arena& arena, Processor& processor, const Decoder& decoder, const Parameters& parameters,
               const ForwardPass& forward, Optimiser& optimiser, size_t tokens);

  // Starts from logitGradient[tokens x vocab] and the last layer's output. It does not update the head.
  void runHead(Matrix logitGradient, Matrix stream) const;
  // Overwrites some of the activations.
  void runLayer(size_t layer, const LayerActivations& activations, Matrix input) const;

  // [tokens x hidden], at the input of the layer that ran last.
  Matrix streamGradient() const { return stream_; }

 private:
  void runMlp(size_t layer, const LayerActivations& activations) const;
  void runAttention(size_t layer, const LayerActivations& activations, Matrix input) const;
  void unpositionHeads(const LayerConstants& constants, const LayerActivations& activations) const;
  void joinBranch(const Norm& norm, Matrix input) const;
  const TernaryWeights& weights(size_t layer, Projection projection) const;

  Processor& processor_;
  const Decoder& decoder_;
  const Parameters& parameters_;
  const ForwardPass& forward_;
  Optimiser& optimiser_;

  // Gradients, named after what they are gradients of.
  Matrix stream_;
  Matrix branchInput_;
  Matrix gated_;
  Matrix attended_;
  AttentionInputs heads_;
};

}  // namespace tritium
