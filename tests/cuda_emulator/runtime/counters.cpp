// A GPU serves one instruction of a warp in sectors of 32 bytes. Here lanes run one after another, so the
// n-th time since a barrier that each lane of a warp reaches an instruction is taken for one request. That is
// exact where lanes run in step, and too high where their loops differ in length.
#include "runtime/counters.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "runtime/scheduler.h"

namespace emulator::counters {
namespace {

constexpr size_t kSectorBytes = 32;

// In the order of `Counts` in counts.py.
struct Totals {
  int64_t sectors[3], atomics, launches, serial_barriers, serial_accesses;
};

struct Instruction {
  uint32_t turns[kWarpSize];
  std::vector<std::pair<uint32_t, uintptr_t>> sectors;  // of each turn
};

bool counting = false;
Totals totals;
int64_t barriers_in_block, most_barriers, most_accesses;
std::map<int, int64_t> accesses_of_threads;
std::map<std::tuple<const void*, int, Access>, Instruction> instructions;

void settle() {
  for (auto& [key, instruction] : instructions) {
    auto& sectors = instruction.sectors;
    std::sort(sectors.begin(), sectors.end());
    totals.sectors[std::get<Access>(key)] += std::unique(sectors.begin(), sectors.end()) - sectors.begin();
  }
  instructions.clear();
}

}  // namespace

void global_access(Access access, const void* address, size_t bytes, const void* code) {
  if (!counting) return;
  Instruction& instruction = instructions[{code, running_thread / kWarpSize, access}];
  const uint32_t turn = instruction.turns[running_thread % kWarpSize]++;
  const uintptr_t first = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t sector = first / kSectorBytes; sector * kSectorBytes < first + bytes; ++sector) {
    instruction.sectors.emplace_back(turn, sector);
  }
  totals.atomics += access == kAtomic;
  most_accesses = std::max(most_accesses, ++accesses_of_threads[running_thread]);
}

void memory_set(size_t bytes) {
  totals.sectors[kWrite] += (bytes + kSectorBytes - 1) / kSectorBytes;
  ++totals.launches;
}

void block_started() {
  settle();
  barriers_in_block = 0;
  accesses_of_threads.clear();
}

void block_synchronized() {
  settle();
  most_barriers = std::max(most_barriers, ++barriers_in_block);
}

void launch_ended() {
  settle();
  totals.serial_barriers += std::exchange(most_barriers, 0);
  totals.serial_accesses += std::exchange(most_accesses, 0);
  ++totals.launches;
}

extern "C" {

[[gnu::visibility("default")]] void emulator_start_counting() {
  totals = {};
  counting = true;
}

[[gnu::visibility("default")]] void emulator_stop_counting(void* result) {
  std::memcpy(result, &totals, sizeof totals);
  counting = false;
}
}

}  // namespace emulator::counters
