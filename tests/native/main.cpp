// Checks the CPU kernels against naive loops, without torch, so that they can run under sanitizers and qemu.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>

#include "trial.h"

namespace {

using namespace pydet::test;

struct Check {
  const char* name;
  void (*run)(Trial&);
  int trials;
};

constexpr Check kChecks[] = {
    {"iou", check_iou, 150},
    {"iou backward", check_iou_backward, 100},
    {"nms", check_nms, 200},
    {"nms of many", check_nms_of_many, 40},
    {"matching", check_matching, 100},
    {"assignment", check_assignment, 40},
    {"linear assignment", check_linear_assignment, 60},
    {"paired iou", check_paired_iou, 40},
    {"focal loss", check_focal_loss, 40},
    {"deformable attention", check_deformable_attention, 30},
    {"roi align", check_roi_align, 150},
    {"roi pool", check_roi_pool, 150},
    {"merging", check_merging, 40},
    {"soft nms", check_soft_nms, 50},
    {"rotated iou", check_rotated_iou, 50},
    {"rotated nms", check_rotated_nms, 20},
};

constexpr const char* kInstructionSets[] = {"baseline", "avx2", "avx512", "neon"};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fprintf(stderr, "Usage: %s baseline|avx2|avx512|neon [ROUNDS]\n", argv[0]);
    return 2;
  }
  const char* const in_use = kInstructionSets[int(pydet::cpu::instruction_set())];
  if (std::string_view(argv[1]) != in_use) {
    std::fprintf(stderr, "Asked to check %s, but the kernels chose %s\n", argv[1], in_use);
    return 1;
  }

  const int rounds = argc > 2 ? std::atoi(argv[2]) : 1;
  int passed = 0, failed = 0;
  for (const Check& check : kChecks) {
    for (int seed = 0; seed < rounds * check.trials; ++seed) {
      try {
        Trial trial(seed);
        check.run(trial);
        ++passed;
      } catch (const std::exception& failure) {
        std::fprintf(stderr, "%s, seed %d: %s\n", check.name, seed, failure.what());
        ++failed;
      }
    }
  }
  std::printf("%s: %d passed, %d failed\n", in_use, passed, failed);
  return failed > 0;
}
