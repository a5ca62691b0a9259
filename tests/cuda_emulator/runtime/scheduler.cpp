// A thread runs until it ends or has to wait for others. Blocks, warps and lanes take their turns in a
// shuffled order, which is the same in every run, so that a kernel cannot come to rely on any.
#include "runtime/scheduler.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "runtime/counters.h"
#include "runtime/fiber.h"
#include "runtime/race_checker.h"
#include "runtime/report.h"

namespace emulator {

// The variables that kernels know as constants, under names that may be written.
uint3 thread_index asm("threadIdx"), block_index asm("blockIdx"), block asm("blockDim"), grid asm("gridDim");

namespace {

constexpr int kMaxWarps = kMaxThreads / kWarpSize;
constexpr uint64_t kUndefinedValue = 0xdeadbeefdeadbeef;

struct WarpCall {
  Collective collective;
  unsigned mask;
  int source_lane;
  uint64_t value;
  uint64_t result;
};

struct Warp {
  unsigned alive;    // A bit for each lane that has not left the kernel.
  unsigned waiting;  // A bit for each lane that is inside a collective.
  WarpCall calls[kWarpSize];
};

struct Barrier {
  int waiting;
  Site site;
  bool any_predicate;
  bool result;
};

const Kernel* kernel;
uint3 thread_indices[kMaxThreads];

Fiber host;
Fiber fibers[kMaxThreads];
Warp warps[kMaxWarps];
int warp_count;
int threads_alive;
Barrier barrier;

// Last in, first out: a warp goes on to the next barrier while its stacks are in the cache.
int ready[kMaxThreads];
int ready_count;
std::minstd_rand generator;

bool has_lane(unsigned lanes, int lane) { return lanes >> lane & 1; }

uint3 unravel(size_t rank, uint3 shape) {
  const size_t row = rank / shape.x;
  return {unsigned(rank % shape.x), unsigned(row % shape.y), unsigned(row / shape.y)};
}

void wake_lanes(int warp, unsigned lanes) {
  const int scramble = generator() % kWarpSize;
  for (int turn = 0; turn < kWarpSize; ++turn) {
    if (has_lane(lanes, turn ^ scramble)) ready[ready_count++] = warp * kWarpSize + (turn ^ scramble);
  }
}

void wake_block() {
  int order[kMaxWarps];
  std::iota(order, order + warp_count, 0);
  std::shuffle(order, order + warp_count, generator);
  for (int turn = 0; turn < warp_count; ++turn) wake_lanes(order[turn], warps[order[turn]].alive);
}

Fiber& next_fiber() {
  if (threads_alive == 0) return host;
  if (ready_count == 0) fail_in_kernel("deadlock: threads wait at a barrier or collective that others skip");
  running_thread = ready[--ready_count];
  thread_index = thread_indices[running_thread];
  return fibers[running_thread];
}

void give_way() {
  Fiber& current = fibers[running_thread];
  current.switch_to(next_fiber());
}

// As on a GPU, nobody waits for a thread that has left the kernel.
void release_barrier_if_complete() {
  if (barrier.waiting == 0 || barrier.waiting < threads_alive) return;
  barrier.waiting = 0;
  barrier.result = std::exchange(barrier.any_predicate, false);
  race_checker::block_synchronized();
  counters::block_synchronized();
  wake_block();
}

void release_collective_if_complete(int warp_index, const WarpCall& call) {
  Warp& warp = warps[warp_index];
  const unsigned lanes = call.mask & warp.alive;
  if ((warp.waiting & lanes) != lanes) return;

  unsigned ballot = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (!has_lane(lanes, lane)) continue;
    const WarpCall& other = warp.calls[lane];
    if (other.mask != call.mask || other.collective != call.collective) return;
    ballot |= unsigned{other.value != 0} << lane;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (!has_lane(lanes, lane)) continue;
    WarpCall& other = warp.calls[lane];
    if (call.collective == Collective::kShuffle) {
      other.result =
          has_lane(lanes, other.source_lane) ? warp.calls[other.source_lane].value : kUndefinedValue;
    } else {
      other.result = ballot;
    }
  }
  if (call.collective == Collective::kSync) race_checker::lanes_synchronized(warp_index, lanes);
  warp.waiting &= ~lanes;
  wake_lanes(warp_index, lanes);
}

void leave_kernel() {
  const int warp_index = running_thread / kWarpSize;
  Warp& warp = warps[warp_index];
  warp.alive &= ~(1u << lane());
  --threads_alive;
  for (int lane = 0; lane < kWarpSize && warp.waiting != 0; ++lane) {
    if (has_lane(warp.waiting, lane)) release_collective_if_complete(warp_index, warp.calls[lane]);
  }
  release_barrier_if_complete();
  give_way();
}

// A fiber serves the same rank in every block of every launch.
void serve_blocks() {
  for (;;) {
    kernel->call(kernel->closure);
    leave_kernel();
  }
}

void create_fibers() {
  void* mapping = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail("no memory for the threads' stacks");
  stacks = static_cast<char*>(mapping);
  for (int rank = 0; rank < kMaxThreads; ++rank) {
    char* stack = stacks + rank * kStackBytes;
    mprotect(stack, getpagesize(), PROT_NONE);  // An overflow faults.
    const size_t stagger = rank % 128 * 576;    // Or the tops of all stacks would share a few cache sets.
    fibers[rank] = Fiber(serve_blocks, stack, kStackBytes - stagger);
  }
}

void run_block() {
  threads_alive = block.x * block.y * block.z;
  warp_count = (threads_alive + kWarpSize - 1) / kWarpSize;
  for (int warp = 0; warp < warp_count; ++warp) {
    const int lanes = std::min(threads_alive - warp * kWarpSize, kWarpSize);
    warps[warp].alive = ~0u >> (kWarpSize - lanes);
  }
  race_checker::block_started();
  counters::block_started();
  wake_block();
  host.switch_to(next_fiber());
}

}  // namespace

void run_grid(dim3 grid_shape, dim3 block_shape, const Kernel& launched) {
  if (stacks == nullptr) create_fibers();
  kernel = &launched;
  running_kernel = launched.address;
  grid = {grid_shape.x, grid_shape.y, grid_shape.z};
  block = {block_shape.x, block_shape.y, block_shape.z};
  for (unsigned rank = 0; rank < block.x * block.y * block.z; ++rank)
    thread_indices[rank] = unravel(rank, block);

  std::vector<size_t> order(size_t{grid.x} * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  for (const size_t rank : order) {
    block_index = unravel(rank, grid);
    run_block();
  }
  race_checker::launch_ended();
  counters::launch_ended();
}

int lane() { return running_thread % kWarpSize; }

bool meet_block(bool predicate, Site site) {
  if (barrier.waiting > 0 && (site.line != barrier.site.line || site.file != barrier.site.file)) {
    fail_in_kernel(format("threads wait at different barriers, %s:%d and %s:%d", site.file, site.line,
                          barrier.site.file, barrier.site.line));
  }
  ++barrier.waiting;
  barrier.site = site;
  barrier.any_predicate |= predicate;
  release_barrier_if_complete();
  give_way();
  return barrier.result;
}

uint64_t meet_warp(Collective collective, unsigned mask, uint64_t value, int source_lane) {
  if (!has_lane(mask, lane())) fail_in_kernel("a lane calls a collective whose mask leaves it out");
  const int warp_index = running_thread / kWarpSize;
  WarpCall& call = warps[warp_index].calls[lane()];
  call = {collective, mask, source_lane, value, 0};
  warps[warp_index].waiting |= 1u << lane();
  release_collective_if_complete(warp_index, call);
  give_way();
  return call.result;
}

}  // namespace emulator
