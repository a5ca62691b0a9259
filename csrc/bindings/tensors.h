// Checking torch's tensors and turning them into views. A failed check becomes Python's ValueError.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <sstream>

#include "bindings/value_error.h"
#include "common/view.h"

namespace pydet {

using Tensor = torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

constexpr int64_t kAny = -1;  // in a wanted shape
constexpr int64_t kLargestInt32 = std::numeric_limits<int32_t>::max();

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw_value_error(message.str());
}

inline double not_negative(const char* name, double value) {
  if (!(value >= 0 && std::isfinite(value))) refuse(name, " must be finite and not negative, got ", value);
  return value;
}

// Of a problem or a view.
template <class Operands>
DType arithmetic_type(const Operands& operands) {
  return operands.is_double() ? DType::Float64 : DType::Float32;
}

inline int32_t torch_dtype(DType dtype) {
  static const int32_t codes[] = {aoti_torch_dtype_float32(), aoti_torch_dtype_float64(),
                                  aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16(),
                                  aoti_torch_dtype_int32(),   aoti_torch_dtype_int64()};
  return codes[int(dtype)];
}

struct Device {
  int32_t type, index;

  explicit Device(const Tensor& tensor) : index(tensor.get_device_index()) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
  }

  friend std::ostream& operator<<(std::ostream& out, Device device) {
    if (device.type == aoti_torch_device_type_cpu()) return out << "cpu";
    return device.type == aoti_torch_device_type_cuda() ? out << "cuda:" << device.index
                                                        : out << "another device";
  }
};

// A tensor with the name that users know it by. It prints as its shape.
class Argument {
 public:
  Argument(const char* name, const Tensor& tensor) : name_(name), tensor_(tensor), sizes_(tensor.sizes()) {}

  const Tensor& tensor() const { return tensor_; }
  int64_t dim() const { return int64_t(sizes_.size()); }
  // Counts from the end if `axis` is negative.
  int64_t size(int64_t axis) const { return sizes_[axis < 0 ? dim() + axis : axis]; }

  bool has_shape(std::initializer_list<int64_t> shape) const {
    const auto fits = [](int64_t wanted, int64_t size) { return wanted == kAny || wanted == size; };
    return std::equal(shape.begin(), shape.end(), sizes_.begin(), sizes_.end(), fits);
  }

  template <class... Parts>
  void require(bool holds, const Parts&... shape) const {
    if (!holds) refuse(name_, " must have shape ", shape..., ", got ", *this);
  }

  void require_device_of(const Argument& other) const {
    const Device mine(tensor_), theirs(other.tensor_);
    if (mine.type != theirs.type || mine.index != theirs.index) {
      refuse(name_, " must be on the device of ", other.name_, ", ", theirs, ", got ", mine);
    }
  }

  // A view of floating-point values that has `leading` axes of size 1 put in front.
  View floats(int leading = 0) const {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Half, DType::BFloat16}) {
      if (is(dtype)) return view(dtype, leading);
    }
    refuse(name_, " must be float32, float64, float16 or bfloat16, got ", tensor_.scalar_type());
  }

  View exactly(DType dtype, int leading = 0) const {
    require_type(dtype);
    return view(dtype, leading);
  }

  // For a contiguous tensor, which may have more axes than a view.
  const void* data(DType dtype) const {
    require_type(dtype);
    return tensor_.const_data_ptr();
  }

  void require_type(DType dtype) const {
    if (!is(dtype)) {
      refuse(name_, " must be ", torch::headeronly::ScalarType(torch_dtype(dtype)), ", got ",
             tensor_.scalar_type());
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const Argument& argument) {
    out << '[';
    for (int64_t axis = 0; axis < argument.dim(); ++axis) out << (axis ? ", " : "") << argument.size(axis);
    return out << ']';
  }

 private:
  bool is(DType dtype) const {
    int32_t code;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor_.get(), &code));
    return code == torch_dtype(dtype);
  }

  View view(DType dtype, int leading) const {
    // The const accessor leaves a copy-on-write tensor shared.
    View view{const_cast<void*>(tensor_.const_data_ptr()), dtype};
    const Sizes strides = tensor_.strides();
    for (int axis = 0; axis < dim(); ++axis) {
      view.size[leading + axis] = sizes_[axis], view.stride[leading + axis] = strides[axis];
    }
    return view;
  }

  const char* name_;
  const Tensor& tensor_;
  Sizes sizes_;
};

inline Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline std::optional<Argument> optional_argument(const char* name, const std::optional<Tensor>& tensor) {
  return tensor ? std::optional<Argument>(std::in_place, name, *tensor) : std::nullopt;
}

// A result that has been allocated and not yet filled.
struct Result {
  Tensor tensor;
  View view;
};

// Straight from the allocator: going through the dispatcher would cost a microsecond.
inline Result allocate_tensor(Device device, DType dtype, Sizes sizes, bool channels_last = false) {
  View view{nullptr, dtype};
  std::copy(sizes.begin(), sizes.end(), view.size);
  const int outward[2][4] = {{3, 2, 1, 0}, {1, 3, 2, 0}};
  int64_t stride = 1;
  for (const int axis : outward[channels_last]) {
    view.stride[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(view.size[axis], 1), &stride)) {
      refuse("the result would have more than 2^63 elements");
    }
  }
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(int64_t(sizes.size()), view.size, view.stride,
                                                  torch_dtype(dtype), device.type, device.index, &handle));
  Tensor tensor(handle);
  view.data = tensor.mutable_data_ptr();
  return {std::move(tensor), view};
}

}  // namespace pydet
