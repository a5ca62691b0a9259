// The CUDA backend's entry points. They know no framework: the caller lends them a stream and memory.
#pragma once

#include "common/view.h"

namespace pydet::cuda {

class Context {
 public:
  void* stream = nullptr;  // a cudaStream_t

  // Uninitialised device memory that lasts until the work queued on the stream is done.
  template <class T>
  T* allocate(int64_t count) {
    return static_cast<T*>(allocate_bytes(count * int64_t(sizeof(T))));
  }

 protected:
  ~Context() = default;
  virtual void* allocate_bytes(int64_t bytes) = 0;
};

// It only queues work. Each family's file specializes it for its problems.
template <class Problem>
void solve(const Problem& problem, Context& context);

// On a device's first use, runs a kernel with a known answer and waits for it. It throws if that fails, and
// does nothing while a graph is being captured.
void prove_device(int device, Context& context);

// Waits for the stream.
int64_t read_back(const int64_t* value, Context& context);

}  // namespace pydet::cuda
