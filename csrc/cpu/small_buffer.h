// Scratch memory for calls that are so short that the allocator counts.
#pragma once

#include "cpu/memory.h"

namespace pydet::cpu {

// A Buffer that lies on the stack while it is small.
template <class T>
class SmallBuffer {
 public:
  explicit SmallBuffer(int64_t size = 0) { reserve(size); }
  SmallBuffer(const SmallBuffer&) = delete;

  T* reserve(int64_t size) { return data_ = size <= kLocal ? local_ : heap_.reserve(size); }
  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  static constexpr int64_t kLocal = 4096 / sizeof(T);

  Buffer<T> heap_;
  T* data_;
  alignas(64) T local_[kLocal];
};

}  // namespace pydet::cpu
