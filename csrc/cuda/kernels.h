// The CUDA backend's entry points. They know no framework: the caller lends them a stream and memory.
#pragma once

#include "common/problems.h"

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

// These only queue work.
void solve(const IouForward& problem, Context& context);
void solve(const IouBackward& problem, Context& context);
void solve(const Nms& problem, Context& context);
void solve(const SoftNms& problem, Context& context);
void solve(const Match& problem, Context& context);
void solve(const RoiAlignForward& problem, Context& context);
void solve(const RoiAlignBackward& problem, Context& context);
void solve(const RoiPoolForward& problem, Context& context);
void solve(const RoiPoolBackward& problem, Context& context);

// On a device's first use, runs a kernel with a known answer and waits for it. It throws if that fails, and
// does nothing while a graph is being captured.
void prove_device(int device, Context& context);

// Waits for the stream.
int64_t read_back(const int64_t* value, Context& context);

}  // namespace pydet::cuda
