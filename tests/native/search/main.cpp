// Runs selective search on small, thin, flat and noisy images, for the sanitizers to watch.
#include <cstdio>
#include <random>

#include "cpu/search/search.h"

int main() {
  using namespace pydet::search;
  const Strategies strategies{{"HSV", "Lab", "rgI", "H", "I"}, {1, 50}, {"CTSF", "F"}};
  std::mt19937 random(0);
  for (const int width : {1, 2, 3, 17}) {
    for (const int height : {1, 2, 3, 23}) {
      for (const int levels : {1, 2, 256}) {
        std::vector<uint8_t> rgb(3 * width * height);
        for (uint8_t& value : rgb) value = uint8_t(levels == 2 ? random() % 2 * 255 : random() % levels);
        int whole = 0, outside = 0;
        for (const Box box : selective_search({rgb.data(), width, height}, strategies, 0, 2)) {
          whole += box.x2 - box.x1 == width && box.y2 - box.y1 == height;
          outside += box.x1 < 0 || box.y1 < 0 || box.x2 > width || box.y2 > height;
        }
        if (whole != 1 || outside != 0) {
          std::printf("selective search is wrong on %d x %d with %d levels\n", width, height, levels);
          return 1;
        }
      }
    }
  }
  std::puts("selective search: passed");
}
