// Scratch memory, and a cure for the page faults that bound large outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace pydet::cpu {

// Asks for fresh memory to be mapped 2 MiB at a time, which makes the first write several times faster.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(__linux__) && defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage, end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only a hint: failure is harmless
#endif
}

// An uninitialised array that starts on a cache line.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);
  static constexpr size_t kCacheLine = 64;

 public:
  Buffer() = default;
  explicit Buffer(int64_t size) { reserve(size); }

  // Makes room for `size` elements. What was there may be lost.
  T* reserve(int64_t size) {
    if (size > capacity_) {
      // Aligning by hand keeps small buffers on the allocator's fast path.
      storage_.reset(new std::byte[size * sizeof(T) + kCacheLine - 1]);
      data_ =
          reinterpret_cast<T*>(storage_.get() + (-reinterpret_cast<uintptr_t>(storage_.get()) % kCacheLine));
      capacity_ = size;
      prefer_huge_pages(data_, size * sizeof(T));
    }
    return data_;
  }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  std::unique_ptr<std::byte[]> storage_;
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace pydet::cpu
