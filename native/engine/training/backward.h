#pragma once

#include "model/forward.h"
#include "training/gradient_sink.h"

namespace tritium {

// Carries the gradient of the residual stream down through one window's forward pass. The sink hears
// of each matrix as soon as the gradient has passed through it, and may then change it.
class BackwardPass {
 public:
  BackwardPass(Arena& arena, Processor& processor, const Decoder& decoder, const ForwardPass& forward,
               GradientSink& sink, size_t tokens);

  // Starts from logitGradient[tokens x vocab] and the last layer's output. The sink is not told of the head.
  void runHead(Matrix logitGradient, Matrix stream) const;
  // Overwrites some of the activations.
  void runLayer(size_t layer, const LayerActivations& activations, Matrix input) const;

  // [tokens x hidden], at the input of the layer that ran last.
  Matrix streamGradient() const { return stream_; }

 private:
  void runMlp(size_t layer, const LayerActivations& activations) const;
  void runAttention(size_t layer, const LayerActivations& activations, Matrix input) const;
  void unpositionHeads(const LayerConstants& constants, const LayerActivations& activations) const;
  void joinBranch(size_t norm, Matrix input) const;
  const Weights& weights(size_t layer, Projection projection) const {
    return decoder_.matrix(layer, projection);
  }

  Processor& processor_;
  const Decoder& decoder_;
  const ForwardPass& forward_;
  GradientSink& sink_;

  // Gradients, named after what they are gradients of.
  Matrix stream_;
  Matrix branchInput_;
  Matrix gated_;
  Matrix attended_;
  AttentionInputs heads_;
};

}  // namespace tritium
