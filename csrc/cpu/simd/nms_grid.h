// A spatial index over NMS candidates, in which a kept box strikes out all that it suppresses.
//
// Boxes with an IoU above t have sides within a factor of t of each other, and along each axis their
// centres are at most (w1 + w2) / 2 * (1 - t) / (1 + t) apart. So candidates are split into levels by width
// and height, and each level is a grid of centres whose cells suit its boxes. Rows of cells are hashed into
// a table of the level's size, so empty space and outliers cost nothing. The index only chooses which
// boxes to test: the test itself is the exact one.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

template <template <class> class Shape, class T>
class CandidateGrid {
  using Block = Shape<Vec<T>>;

 public:
  // Indexes boxes [begin, end).
  CandidateGrid(const Block* boxes, int64_t begin, int64_t end, SuppressionRule<T> rule)
      : rule_(rule),
        least_ratio_(least_iou_of_bounds(rule)),
        most_ratio_(least_ratio_ > 0 ? 1 / least_ratio_ : kInfinity<double>),
        reach_scale_(0.5 * (1 - least_ratio_) / (1 + least_ratio_) * (1 + kRoundingMargin)),
        begin_(begin),
        place_(end - begin) {
    assign_levels(boxes, end);
    sort_into_cells(boxes, end);
  }

  PYDET_INLINE bool is_struck(int64_t candidate) const {
    const uint32_t place = place_[candidate - begin_];
    return struck_[place / kBlockSize<T>] >> place % kBlockSize<T> & 1;
  }

  void strike_overlapping(const Shape<T>& box) {
    if (!(box.area > 0)) return;
    const Extent x = extent(box.x1, box.x2), y = extent(box.y1, box.y2);
    const Block kept = broadcast(box);
    for (const Level& level : levels_) {
      if (!is_comparable(level.x, x.side) || !is_comparable(level.y, y.side)) continue;
      const auto [left, right] = cells_in_reach(level.x, x);
      const auto [top, bottom] = cells_in_reach(level.y, y);
      const uint32_t* const starts = &starts_[level.first_cell];
      const int64_t cells = level.cells(), columns = right - left + 1;
      if (columns >= cells || (bottom - top + 1) * kBlockSize<T> >= level.boxes ||
          double(columns) * double(bottom - top + 1) >= double(cells)) {
        strike_range(kept, starts[0], starts[cells]);
        continue;
      }
      for (int64_t row = top; row <= bottom; ++row) {
        const int64_t first = level.cell(row, left), last = first + columns;
        strike_range(kept, starts[first], starts[minimum(last, cells)]);
        if (last > cells) strike_range(kept, starts[0], starts[last - cells]);
      }
    }
  }

 private:
  // A computed IoU is within a few roundings of the true one, which the geometry above is about.
  static constexpr double kRoundingMargin = 1e-5;
  static constexpr int kSizeClasses = 7;  // along each axis, each spanning a factor of 16
  static constexpr uint32_t kNoLevel = ~0u;

  struct Extent {
    double centre, side;
  };

  struct Axis {
    double shortest = kInfinity<double>, longest = 0, total = 0;  // of the boxes' sides
    double cells_per_unit = 0;

    PYDET_INLINE void include(double side) {
      shortest = minimum(shortest, side), longest = maximum(longest, side), total += side;
    }

    // Any function that never falls will do, so this truncates.
    PYDET_INLINE int64_t cell(double position) const {
      return int64_t(clamp(position * cells_per_unit, -0x1p58, 0x1p58));
    }
  };

  struct Level {
    Axis x, y;
    int64_t boxes = 0, first_cell = 0;
    int table_bits = 0;

    PYDET_INLINE int64_t cells() const { return int64_t{1} << table_bits; }

    // The golden ratio spreads any run of rows evenly over the table. A row's cells stay adjacent.
    PYDET_INLINE int64_t cell(int64_t row, int64_t column) const {
      return ((uint64_t(row) * 0x9e3779b97f4a7c15 >> (64 - table_bits)) + uint64_t(column)) & (cells() - 1);
    }
  };

  // The t above. DIoU is never more than IoU; otherwise all that is known is that the upright bounds overlap.
  static double least_iou_of_bounds(SuppressionRule<T> rule) {
    const bool bounded = std::is_same_v<Shape<T>, Box<T>> && rule.kind != OverlapKind::Smaller;
    return bounded ? maximum(double(rule.threshold) - kRoundingMargin, 0.0) : 0;
  }

  PYDET_INLINE static Extent extent(double low, double high) { return {0.5 * (low + high), high - low}; }
  PYDET_INLINE static int64_t exponent(double side) { return int64_t(bit_cast<uint64_t>(side) >> 52); }

  PYDET_INLINE bool is_comparable(const Axis& axis, double side) const {
    return (axis.longest >= side * least_ratio_) & (axis.shortest * least_ratio_ <= side);
  }

  PYDET_INLINE double reach(const Axis& axis, double side) const {
    return (side + minimum(axis.longest, side * most_ratio_)) * reach_scale_;
  }

  PYDET_INLINE std::array<int64_t, 2> cells_in_reach(const Axis& axis, Extent box) const {
    const double distance = reach(axis, box.side) + std::abs(box.centre) * 1e-15;
    return {axis.cell(box.centre - distance), axis.cell(box.centre + distance)};
  }

  // Leaves each box's level in place_. Boxes without area overlap nothing, and get none.
  void assign_levels(const Block* boxes, int64_t end) {
    // The middle class is centred on the typical box, so that an ordinary scene has one large level.
    int64_t typical_x = 0, typical_y = 0, sampled = 0;
    for (int64_t i = begin_; i < end; i += 1 + (end - begin_) / 64) {
      const Box<T> box = box_at(boxes, i);
      if (!(box.area > 0)) continue;
      typical_x += exponent(box.x2 - box.x1), typical_y += exponent(box.y2 - box.y1), ++sampled;
    }
    if (sampled > 0) typical_x /= sampled, typical_y /= sampled;
    const auto size_class = [](double side, int64_t typical) {
      return clamp<int64_t>(exponent(side) - typical + 2 * kSizeClasses - 1, 0, 4 * kSizeClasses - 1) / 4;
    };

    std::array<uint32_t, kSizeClasses * kSizeClasses> level_of_class;
    level_of_class.fill(kNoLevel);
    for (int64_t i = begin_; i < end; ++i) {
      const Box<T> box = box_at(boxes, i);
      place_[i - begin_] = kNoLevel;
      if (!(box.area > 0)) continue;
      const double width = extent(box.x1, box.x2).side, height = extent(box.y1, box.y2).side;
      uint32_t& index =
          level_of_class[size_class(height, typical_y) * kSizeClasses + size_class(width, typical_x)];
      if (index == kNoLevel) index = uint32_t(levels_.size()), levels_.emplace_back();
      Level& level = levels_[index];
      level.x.include(width), level.y.include(height), ++level.boxes;
      place_[i - begin_] = index;
    }
  }

  // Sizes each level's cells and table, and returns the number of cells in all.
  int64_t lay_out_cells() {
    int64_t cells = 0;
    for (Level& level : levels_) {
      // A row of cells is one range whatever its length, so cells are narrow and tall.
      level.x.cells_per_unit = 1 / maximum(reach(level.x, level.x.total / level.boxes), 1e-300);
      level.y.cells_per_unit = 1 / maximum(2 * reach(level.y, level.y.total / level.boxes), 1e-300);
      level.table_bits = minimum(64 - __builtin_clzll(level.boxes), 24);
      level.first_cell = cells;
      cells += level.cells();
    }
    return cells;
  }

  // A counting sort, which leaves each box's position in place_.
  void sort_into_cells(const Block* boxes, int64_t end) {
    const int64_t size = end - begin_, no_cell = lay_out_cells();
    std::fill_n(starts_.reserve(no_cell + 1), no_cell + 1, 0);
    for (int64_t i = 0; i < size; ++i) {
      int64_t cell = no_cell;
      if (place_[i] != kNoLevel) {
        const Box<T> box = box_at(boxes, begin_ + i);
        const Level& level = levels_[place_[i]];
        cell = level.first_cell + level.cell(level.y.cell(extent(box.y1, box.y2).centre),
                                             level.x.cell(extent(box.x1, box.x2).centre));
      }
      place_[i] = uint32_t(cell);
      ++starts_[cell];
    }
    std::partial_sum(starts_.data(), starts_.data() + no_cell + 1, starts_.data());

    const int64_t blocks = blocks_for<T>(size);
    sorted_.reserve(blocks)[blocks - 1] = {};
    std::fill_n(struck_.reserve(blocks), blocks, 0);
    for (int64_t i = 0; i < size; ++i) place_[i] = --starts_[place_[i]];
    for (int64_t i = 0; i < size; ++i) set_box(sorted_.data(), place_[i], box_at(boxes, begin_ + i));
  }

  // Whole blocks are tested. That is harmless: their other boxes are candidates too.
  PYDET_INLINE void strike_range(const Block& kept, uint32_t begin, uint32_t end) {
    if (begin == end) return;
    const Block* const sorted = sorted_.data();
    uint8_t* const struck = struck_.data();
    const SuppressionRule<T> rule = rule_;
    for (uint32_t block = begin / kBlockSize<T>; block <= (end - 1) / kBlockSize<T>; ++block) {
      struck[block] |= bits(rule.suppresses(kept, sorted[block]));
    }
  }

  const SuppressionRule<T> rule_;
  const double least_ratio_, most_ratio_, reach_scale_;
  const int64_t begin_;
  std::vector<Level> levels_;
  Buffer<uint32_t> place_;   // of each candidate in sorted_
  Buffer<uint32_t> starts_;  // of each cell in sorted_
  Buffer<Block> sorted_;     // by level and cell
  Buffer<uint8_t> struck_;   // a bit for each box of sorted_
};

}  // namespace
}  // namespace pydet::cpu
