#pragma once

#include "model/forward.h"
#include "training/gradient_sink.h"

namespace tritium {

// The decoder's backward pass for one window. Each matrix is reported to the sink once the pass has finished
// with its weights, so the sink may update them at once.
class BackwardPass {
 public:
  BackwardPass(Arena& arena, Processor& processor, const Decoder& decoder, const ForwardPass& forward,
               GradientSink& sink, size_t tokens);

  // Backward through the head and the final norm, from logitGradient[tokens x vocab] and the last layer's
  // output, residual[tokens x hidden]. The caller reports the head to the sink.
  void headBackward(Matrix logitGradient, Matrix residual) const;
  // Backward through one layer, whose input was input[tokens x hidden]. Overwrites some activations.
  void layerBackward(size_t layer, const LayerActivations& activations, Matrix input) const;

  // [tokens x hidden]: the gradient at the input of the layer that ran last.
  Matrix residualGradient() const { return residual_; }

 private:
  void mlpBackward(size_t layer, const LayerActivations& activations) const;
  void attentionBackward(size_t layer, const LayerActivations& activations, Matrix input) const;
  void qkvBackward(size_t layer, const LayerActivations& activations) const;
  void residualBackward(size_t norm, Matrix input) const;
  const Weights& weights(size_t layer, Projection projection) const {
    return decoder_.matrix(layer, projection);
  }

  Processor& processor_;
  const Decoder& decoder_;
  const ForwardPass& forward_;
  GradientSink& sink_;

  // Gradients of the activations with these names.
  Matrix residual_;         // [tokens x hidden]
  Matrix branchInput_;      // [tokens x hidden], attentionInput or mlpInput
  Matrix gated_;            // [tokens x intermediate]
  Matrix attentionOutput_;  // [tokens x queryWidth]
  Qkv qkv_;                 // each [tokens x queryWidth]
};

}  // namespace tritium
