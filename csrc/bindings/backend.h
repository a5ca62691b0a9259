// The bindings are compiled twice, once for each backend. This is all that differs.
#pragma once

#include <vector>

#include "bindings/tensors.h"

#ifdef PYDET_CUDA
#include <torch/csrc/stable/accelerator.h>

#include "cuda/kernels.h"
#else
#include "cpu/kernels.h"
#include "cpu/small_buffer.h"
#endif

#ifndef PYDET_DISPATCH_KEY
#ifdef PYDET_CUDA
#define PYDET_DISPATCH_KEY CUDA
#else
#define PYDET_DISPATCH_KEY CPU
#endif
#endif

// The extra level expands the key before torch's macro quotes it.
#define PYDET_KERNELS_FOR(key, library) STABLE_TORCH_LIBRARY_IMPL(pydet, key, library)
#define PYDET_KERNELS(library) PYDET_KERNELS_FOR(PYDET_DISPATCH_KEY, library)

// Schemas belong to the CPU library, which is always loaded, and loaded first. Modes are integers in them,
// because torch before 2.14 leaks memory for each string argument.
#ifdef PYDET_CUDA
struct SchemaSink {
  void def(const char*) {}
};
#define PYDET_SCHEMAS(library) [[maybe_unused]] void schemas(SchemaSink& library)
#else
#define PYDET_SCHEMAS(library) STABLE_TORCH_LIBRARY_FRAGMENT(pydet, library)
#endif

namespace pydet {

#ifdef PYDET_CUDA

class Backend final : cuda::Context {
 public:
  // Looking at a tensor's values would make the host wait for the device.
  static constexpr bool kChecksValues = false;

  explicit Backend(const Tensor& like) : device_(like), guard_(device_.index) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device_.index, &stream));
    cuda::prove_device(device_.index, *this);
  }

  Result result(DType dtype, Sizes sizes, bool channels_last = false) const {
    return allocate_tensor(device_, dtype, sizes, channels_last);
  }

  template <class Problem>
  void solve(const Problem& problem) {
    try {
      cuda::solve(problem, *this);
    } catch (const std::invalid_argument& error) {
      refuse(error.what());
    }
  }

  // The int64 values that fill(values, count) writes, of which there are at most `capacity`.
  template <class Fill>
  Tensor list(int64_t capacity, Fill fill) {
    Result all = result(DType::Int64, {capacity + 1});
    int64_t* const values = all.view.as<int64_t>();
    fill(values, values + capacity);
    return torch::stable::narrow(all.tensor, 0, 0, cuda::read_back(values + capacity, *this));
  }

 private:
  // torch's allocator is ordered by stream, so these may be released while kernels still use them.
  void* allocate_bytes(int64_t bytes) override {
    workspace_.push_back(result(DType::Int32, {ceil_div(bytes, 4)}));
    return workspace_.back().view.data;
  }

  const Device device_;
  const torch::stable::accelerator::DeviceGuard guard_;
  std::vector<Result> workspace_;
};

#else

class Backend {
 public:
  static constexpr bool kChecksValues = true;

  explicit Backend(const Tensor& like) : device_(like) {}

  Result result(DType dtype, Sizes sizes, bool channels_last = false) const {
    Result fresh = allocate_tensor(device_, dtype, sizes, channels_last);
    const size_t bytes = fresh.tensor.numel() * fresh.tensor.element_size();
    cpu::prefer_huge_pages(fresh.view.data, bytes);
    if (bytes >= kAlwaysFresh) map_pages(fresh.view.as<char>(), bytes);
    return fresh;
  }

  template <class Problem>
  void solve(const Problem& problem) const {
    cpu::solve(problem, threads());
  }

  // The int64 values that fill(values, count) writes, of which there are at most `capacity`.
  template <class Fill>
  Tensor list(int64_t capacity, Fill fill) const {
    const cpu::SmallBuffer<int64_t> values(capacity);
    int64_t count = 0;
    fill(values.data(), &count);
    Result exact = result(DType::Int64, {count});
    std::copy_n(values.data(), count, exact.view.as<int64_t>());
    return std::move(exact.tensor);
  }

 private:
  static constexpr size_t kAlwaysFresh = 32 << 20;  // From this size on, glibc never reuses memory.

  static cpu::Threads threads() {
    const auto fork = [](int64_t size, int64_t grain, cpu::Threads::Task task, void* state) {
      TORCH_ERROR_CODE_CHECK(torch_parallel_for(0, size, grain, task, state));
    };
    return {int(torch::stable::get_num_threads()), fork};
  }

  // If several threads first write to the same page, the system clears one for each of them.
  static void map_pages(char* data, size_t bytes) {
    constexpr int64_t kPage = 4096;
    if (threads().count == 1) return;
    threads().parallel_for(bytes / kPage, 512, [data](int64_t begin, int64_t end) {
      for (int64_t page = begin; page < end; ++page) data[page * kPage] = 0;
    });
  }

  const Device device_;
};

#endif

}  // namespace pydet
