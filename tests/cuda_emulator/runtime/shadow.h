// Keeps a Cell for each piece of memory that has been touched. A page's pieces are as large as the smallest
// access to it, so that an access usually costs one cell, and yet neighbouring bytes are told apart.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace emulator {

template <typename Cell>
class Shadow {
 public:
  template <typename Visit>
  void for_each_cell(uintptr_t address, size_t bytes, Visit visit) {
    const int widest_shift = __builtin_ctzl(address | bytes | kWidestPiece);
    for (const uintptr_t end = address + bytes; address < end;) {
      Page& page = find_page(address / kPageBytes);
      if (page.shift > widest_shift) split_pieces(page, widest_shift);
      visit(page.cells[address % kPageBytes >> page.shift]);
      address += size_t{1} << page.shift;
    }
  }

  void clear() {
    if (pages_.empty()) return;
    pages_ = {};
    recent_ = {};
  }

 private:
  static constexpr size_t kPageBytes = 1024;
  static constexpr size_t kWidestPiece = 16;

  struct Page {
    int shift = __builtin_ctzl(kPageBytes);  // A piece has 2**shift bytes.
    std::vector<Cell> cells = std::vector<Cell>(1);
  };

  struct Recent {
    uintptr_t number;
    Page* page;
  };

  Page& find_page(uintptr_t number) {
    Recent& recent = recent_[number % recent_.size()];
    if (recent.number != number) recent = {number, &pages_[number]};
    return *recent.page;
  }

  [[gnu::noinline]] static void split_pieces(Page& page, int shift) {
    std::vector<Cell> cells(kPageBytes >> shift);
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = page.cells[i >> (page.shift - shift)];
    page = {shift, std::move(cells)};
  }

  std::unordered_map<uintptr_t, Page> pages_;
  std::array<Recent, 1024> recent_{};
};

}  // namespace emulator
