#include "model/quantiser.h"

#include <algorithm>
#include <cmath>

namespace tritium {

void QuantisedRow::fit(const float* masters) {
  const size_t count = cols();
  float* residual = residual_.data();
  std::copy_n(masters, count, residual);
  for (size_t plane = 0; plane < planes_; ++plane) {
    float total = 0;
    for (size_t col = 0; col < count; ++col) total += std::abs(residual[col]);
    const float scale = scales_[plane] = total / static_cast<float>(count);

    int8_t* trits = &trits_[plane * count];
    if (scale == 0) {
      std::fill_n(trits, count, 0);
      continue;
    }
    for (size_t col = 0; col < count; ++col) {
      const float quotient = residual[col] / scale;
      const int trit = (quotient >= 0.5f) - (quotient <= -0.5f);
      trits[col] = static_cast<int8_t>(trit);
      residual[col] -= scale * static_cast<float>(trit);
    }
  }
}

}  // namespace tritium
