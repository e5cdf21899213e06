#pragma once

#include "calibration/allocation.h"
#include "calibration/error_feedback.h"
#include "calibration/observer.h"

namespace tritium {

// Computes a ladder student's initial planes, scales and masters. Call the methods in the order below; each
// call is short.
class Calibrator {
 public:
  Calibrator(Processor& processor, const ModelSource& source, size_t length);

  Observer& observer() { return observer_; }
  // Finds the best scales and their errors for every row of the next matrix. Call it once per matrix.
  void assessNext();
  // Chooses each row's number of planes, so that all matrices fit in `matrixBytes`.
  void allocate(size_t matrixBytes);
  // Rounds one matrix with error feedback and writes it as `ladder-start`.
  void write(size_t matrix, const FilePosition& target);

 private:
  Processor& processor_;
  ModelSource source_;
  Architecture architecture_;
  Observer observer_;
  Arena arena_;
  std::vector<ErrorFeedback> feedbacks_;
  std::vector<MatrixOptions> options_;
  std::vector<std::vector<uint8_t>> planes_;
};

}  // namespace tritium
