// The number of real rows in each image of a padded batch.
#pragma once

#include "bindings/backend.h"

namespace pydet {

// `padded` is [B, G, ...].
inline View checked_counts(const std::optional<Tensor>& tensor, const Argument& padded) {
  if (!tensor) return {};
  const Argument counts("counts", *tensor);
  counts.require(counts.has_shape({padded.size(0)}), "[B] to go with a batch of shape ", padded);
  counts.require_device_of(padded);
  const View view = counts.exactly(DType::Int64);
  for (int64_t image = 0; Backend::kChecksValues && image < view.size[0]; ++image) {
    const int64_t count = view.as<int64_t>()[view.offset(image)];
    if (count < 0 || count > padded.size(1)) {
      refuse("counts[", image, "] must be from 0 to ", padded.size(1), ", got ", count);
    }
  }
  return view;
}

}  // namespace pydet
