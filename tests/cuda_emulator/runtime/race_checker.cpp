// Finds two accesses to the same memory that nothing orders, unless both are reads or both are atomic. It
// needs no unlucky schedule for that: it compares the accesses' times with those of the barriers.
//
// Kernels compiled with -fsanitize=thread call a hook at every access. This file defines the hooks, and
// ThreadSanitizer's own library is not linked.
#include "runtime/race_checker.h"

#include "runtime/counters.h"
#include "runtime/report.h"
#include "runtime/scheduler.h"
#include "runtime/shadow.h"

// The linker's marks in this library. __shared__ variables are statics, which lie between the last two.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __bss_start[], _end[];

namespace emulator::race_checker {
namespace {

using Time = uint32_t;

// The clock starts at 0 with each launch, and ticks at each event that orders accesses.
Time now, block_start, last_barrier;

// What lane l of thread t's warp did before time seen_until[t][l] is ordered before what t does now.
std::array<Time, kWarpSize> seen_until[kMaxThreads];

struct Access {
  uint64_t time : 28;  // 0 where there has been none.
  uint64_t thread : 10;
  uint64_t code_offset : 26;

  const void* code() const { return __ehdr_start + code_offset; }
};

// What it would have taken to order an access before the present one: nothing more, __syncwarp,
// __syncthreads, or a launch of its own.
enum Gap { kOrdered, kOtherLane, kOtherWarp, kOtherBlock };

Gap gap_from(Access earlier, bool shared) {
  const Time time = earlier.time;
  if (time < block_start) return time == 0 || shared ? kOrdered : kOtherBlock;
  if (time < last_barrier || earlier.thread == running_thread) return kOrdered;
  if (earlier.thread / kWarpSize != running_thread / kWarpSize) return kOtherWarp;
  return time < seen_until[running_thread][earlier.thread % kWarpSize] ? kOrdered : kOtherLane;
}

// Accesses that may overlap each other. Whoever comes after the latest and after the one that is hardest to
// order comes after them all.
struct Crowd {
  Access latest, farthest;

  void add(Access access, bool shared) {
    const Gap gap = gap_from(latest, shared);
    if (gap != kOrdered && gap >= gap_from(farthest, shared)) farthest = latest;
    latest = access;
  }
};

struct Cell {
  Access write;
  Crowd reads, atomics;
};

enum Kind { kRead, kWrite, kAtomic };
constexpr const char* kKindNames[] = {"a read", "a write", "an atomic"};

Shadow<Cell> shadow;

[[noreturn, gnu::cold]] void report_race(Access access, Kind kind, Access earlier, Kind earlier_kind,
                                         bool shared) {
  fail_in_kernel(
      format("race on %s memory: %s meets %s by thread %d of %s block", shared ? "shared" : "global",
             kKindNames[kind], kKindNames[earlier_kind], static_cast<int>(earlier.thread),
             earlier.time < block_start ? "another" : "the same"),
      {access.code(), earlier.code()});
}

template <Kind kind>
void record(const char* address, size_t bytes, const void* return_address) {
  const bool in_kernel = on_thread_stack(__builtin_frame_address(0));
  if (!in_kernel || on_thread_stack(address)) return;

  const bool shared = __bss_start <= address && address < _end;
  // The library's own variables, such as threadIdx, are in registers on a GPU.
  if (address < __ehdr_start || address >= _end)
    counters::global_access(counters::Access(kind), address, bytes, return_address);
  const uint64_t call_offset = static_cast<const char*>(return_address) - 1 - __ehdr_start;
  const Access access{now, static_cast<uint64_t>(running_thread), call_offset};
  const auto must_follow = [&](Access earlier, Kind earlier_kind) {
    if (gap_from(earlier, shared) != kOrdered) report_race(access, kind, earlier, earlier_kind, shared);
  };
  const auto must_follow_all = [&](const Crowd& crowd, Kind earlier_kind) {
    if (crowd.latest.time == 0) return;
    must_follow(crowd.latest, earlier_kind);
    must_follow(crowd.farthest, earlier_kind);
  };

  bool any_written = false;  // Not all: a struct's padding never is.
  shadow.for_each_cell(reinterpret_cast<uintptr_t>(address), bytes, [&](Cell& cell) {
    any_written |= cell.write.time >= block_start;
    must_follow(cell.write, kWrite);
    if (kind != kRead) must_follow_all(cell.reads, kRead);
    if (kind != kAtomic) must_follow_all(cell.atomics, kAtomic);
    if (kind == kRead) cell.reads.add(access, shared);
    if (kind == kAtomic) cell.atomics.add(access, shared);
    if (kind == kWrite) cell.write = access;
  });
  if (shared && kind != kWrite && !any_written) {
    fail_in_kernel("use of shared memory that this block has not written", {access.code()});
  }
}

}  // namespace

void block_started() { block_start = last_barrier = ++now; }

void block_synchronized() { last_barrier = ++now; }

void lanes_synchronized(int warp, unsigned lanes) {
  ++now;
  std::array<Time, kWarpSize> joined{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (!(lanes >> lane & 1)) continue;
    const auto& seen = seen_until[warp * kWarpSize + lane];
    for (int other = 0; other < kWarpSize; ++other) joined[other] = std::max(joined[other], seen[other]);
    joined[lane] = now;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (lanes >> lane & 1) seen_until[warp * kWarpSize + lane] = joined;
  }
}

void launch_ended() {
  shadow.clear();
  std::memset(seen_until, 0, sizeof seen_until);
  now = 0;
}

#define DEFINE_HOOKS(suffix, bytes, ...)                          \
  void __tsan_read##suffix(const char* address, ##__VA_ARGS__) {  \
    record<kRead>(address, bytes, __builtin_return_address(0));   \
  }                                                               \
  void __tsan_write##suffix(const char* address, ##__VA_ARGS__) { \
    record<kWrite>(address, bytes, __builtin_return_address(0));  \
  }

extern "C" {
DEFINE_HOOKS(1, 1)
DEFINE_HOOKS(2, 2)
DEFINE_HOOKS(4, 4)
DEFINE_HOOKS(8, 8)
DEFINE_HOOKS(16, 16)
DEFINE_HOOKS(_range, bytes, size_t bytes)
void __tsan_init() {}
// For the host's code in .cu files.
uint8_t __tsan_atomic8_load(const uint8_t* address, int) {
  return __atomic_load_n(address, __ATOMIC_SEQ_CST);
}
void __tsan_atomic8_store(uint8_t* address, uint8_t value, int) {
  __atomic_store_n(address, value, __ATOMIC_SEQ_CST);
}
void __tsan_vptr_update(void**, void*) {}
}

}  // namespace emulator::race_checker

void emulator::record_atomic(const void* address, size_t bytes) {
  race_checker::record<race_checker::kAtomic>(static_cast<const char*>(address), bytes,
                                              __builtin_return_address(0));
}
