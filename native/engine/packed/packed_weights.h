#pragma once

#include <span>
#include <vector>

#include "kernels/packed_panel.h"
#include "model/weights.h"

namespace tritium {

// A quantised matrix that is only read, at about the size that it has in its file. Its panels may hold the
// rows in another order, so that rows whose codes are equally wide share one. A row's place there is its
// slot.
class PackedWeights final : public Weights {
 public:
  // What a panel has besides its codes and scales.
  struct Extras {
    bool multipliers = false;
    bool offsets = false;
  };

  // The memory is allocated later, since a ladder's size depends on its file's contents.
  PackedWeights(Arena& arena, size_t rowCount, size_t colCount)
      : Weights(rowCount, colCount), arena_(arena) {}

  // Gives each of these panels its arrays. They have the same planes, groups and blocks. `slots` has each
  // row's slot, or is empty if the rows are in order.
  void allocate(std::vector<PackedPanel> panels, Extras extras, std::vector<uint32_t> slots = {});

  size_t slotOf(size_t row) const { return slots_.empty() ? row : slots_[row]; }
  const PackedPanel& panelOf(size_t slot) const { return panels_[slot / kPanel]; }
  // Stores the low bits of codes[cols], which must be readable to the end of the last chunk.
  void setCodes(size_t slot, const uint8_t* codes) const;

  // Moves values[rows] from the order of the slots to that of the rows.
  void restoreRowOrder(float* values) const;
  bool isReordered() const { return !slots_.empty(); }

  const PackedWeights* packed() const override { return this; }
  // Here `slot` counts in the panels' order.
  const float* transposedPanel(const Kernels& kernels, float* scratch, size_t slot, size_t col,
                               size_t count) const override;
  void dequantise(const Kernels& kernels, float* panel, size_t row, size_t col, size_t count) const override;

 private:
  Arena& arena_;
  std::vector<PackedPanel> panels_;
  std::vector<uint32_t> slots_;
};

}  // namespace tritium
