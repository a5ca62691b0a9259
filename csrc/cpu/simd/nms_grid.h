// A spatial index over NMS candidates, in which a kept box strikes out all that it suppresses.
//
// Boxes with an IoU above t have sides within a factor of t of each other, and along each axis their
// centres are at most (w1 + w2) / 2 * (1 - t) / (1 + t) apart. So candidates are split into levels by width
// and height, and each level is a grid of centres whose cells suit its boxes. Rows of cells are hashed into
// a table of the level's size, so empty space and outliers cost nothing. The index only chooses which
// boxes to test: the test itself is the exact one. Rotated boxes are split by direction too.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_blocks.h"
#include "cpu/simd/exponential.h"
#include "cpu/simd/nms_frames.h"
#include "cpu/simd/nms_verdicts.h"

namespace pydet::cpu {
namespace {

template <template <class> class Shape, class T>
class CandidateGrid {
  using Block = Shape<Vec<T>>;
  static constexpr bool kIsRotated = std::is_same_v<Shape<T>, RotatedBox<T>>;

 public:
  // Indexes boxes [begin, end).
  CandidateGrid(const Block* boxes, int64_t begin, int64_t end, SuppressionRule<T> rule, Verdicts verdicts)
      : rule_(rule),
        verdicts_(verdicts),
        least_ratio_(least_iou_of_bounds(rule)),
        most_ratio_(least_ratio_ > 0 ? 1 / least_ratio_ : kInfinity<double>),
        reach_scale_(0.5 * (1 - least_ratio_) / (1 + least_ratio_) * (1 + kRoundingMargin)),
        boxes_(boxes),
        begin_(begin),
        end_(end),
        place_(end - begin) {
    assign_levels();
    sort_into_cells();
  }

  void strike_overlapping(int64_t kept) {
    range_count_ = 0;
    find_neighbours(box_at(boxes_, kept));
    fetch_ranges();
    strike(kept, 0, range_count_);
  }

  // Keeps the first `limit` candidates that nothing before it strikes out. Neighbours are
  // looked up for several candidates before any is settled, so that their cache misses overlap.
  void settle(int64_t limit) {
    constexpr int kBatch = 16;
    for (int64_t next = begin_; next < end_ && limit > 0;) {
      int64_t batch[kBatch];
      int size = 0;
      for (; next < end_ && size < kBatch; ++next) batch[size] = next, size += !is_struck(next);

      size_t first_range[kBatch + 1] = {0};
      range_count_ = 0;
      for (int k = 0; k < size; ++k)
        find_neighbours(box_at(boxes_, batch[k])), first_range[k + 1] = range_count_;
      fetch_ranges();

      for (int k = 0; k < size && limit > 0; ++k) {
        if (is_struck(batch[k])) continue;
        strike(batch[k], first_range[k], first_range[k + 1]);
        verdicts_.keep(batch[k]), --limit;
      }
    }
  }

 private:
  // A computed IoU is within a few roundings of the true one, which the geometry above is about.
  static constexpr double kRoundingMargin = 1e-5;
  static constexpr int kSizeClasses = 7;  // along each axis, each spanning a factor of 16
  static constexpr uint32_t kNoLevel = ~0u;

  using LaneBits = std::conditional_t<(kBlockSize<T> > 8), uint16_t, uint8_t>;

  struct Range {
    uint32_t begin, end;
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
    Frame frame;
    Axis x, y;
    int64_t boxes = 0, first_cell = 0;
    int table_bits = 0;

    PYDET_INLINE void include(const Shape<T>& box) {
      const auto [along_x, along_y] = frame.extents(box);
      x.include(along_x.side), y.include(along_y.side), ++boxes;
    }

    PYDET_INLINE int64_t cells() const { return int64_t{1} << table_bits; }

    // The golden ratio spreads any run of rows evenly over the table. A row's cells stay adjacent.
    PYDET_INLINE int64_t cell(int64_t row, int64_t column) const {
      return ((uint64_t(row) * 0x9e3779b97f4a7c15 >> (64 - table_bits)) + uint64_t(column)) & (cells() - 1);
    }
  };

  // The t above. DIoU is never more than IoU; otherwise all that is known is that the upright bounds overlap.
  static double least_iou_of_bounds(SuppressionRule<T> rule) {
    const bool bounded = !kIsRotated && rule.kind != OverlapKind::Smaller;
    return bounded ? maximum(double(rule.threshold) - kRoundingMargin, 0.0) : 0;
  }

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

  // A direction class, and the binary exponents of the sides along that direction's axes.
  PYDET_INLINE std::array<int64_t, 3> form_of(const Shape<T>& box) const {
    if constexpr (kIsRotated) {
      if (const int direction = direction_class(box); direction && common_directions_ >> direction & 1)
        return {direction, exponent(2 * box.half_width), exponent(2 * box.half_height)};
    }
    return {0, exponent(box.x2 - box.x1), exponent(box.y2 - box.y1)};
  }

  // Leaves each box's level in place_. Boxes without area overlap nothing, and get none.
  void assign_levels() {
    // The middle class is centred on the typical box, so that an ordinary scene has one large level.
    if constexpr (kIsRotated) common_directions_ = common_directions(boxes_, begin_, end_);
    constexpr int kDirections = kIsRotated ? kDirectionClasses : 1;
    struct {
      int64_t x = 0, y = 0, sampled = 0;
    } typical[kDirections];
    for (int64_t i = begin_; i < end_; i += 1 + (end_ - begin_) / 64) {
      const Shape<T> box = box_at(boxes_, i);
      if (!(box.area > 0)) continue;
      const auto [direction, x, y] = form_of(box);
      typical[direction].x += x, typical[direction].y += y, ++typical[direction].sampled;
    }
    for (auto& sums : typical) {
      if (sums.sampled > 0) sums.x /= sums.sampled, sums.y /= sums.sampled;
    }
    const auto size_class = [](int64_t from_typical) {
      return clamp<int64_t>(from_typical + 2 * kSizeClasses - 1, 0, 4 * kSizeClasses - 1) / 4;
    };

    std::array<uint32_t, kDirections * kSizeClasses * kSizeClasses> level_of_class;
    level_of_class.fill(kNoLevel);
    for (int64_t i = begin_; i < end_; ++i) {
      const Shape<T> box = box_at(boxes_, i);
      place_[i - begin_] = kNoLevel;
      if (!(box.area > 0)) continue;
      const auto [direction, x, y] = form_of(box);
      const int64_t row = direction * kSizeClasses + size_class(y - typical[direction].y);
      uint32_t& index = level_of_class[row * kSizeClasses + size_class(x - typical[direction].x)];
      if (index == kNoLevel) index = uint32_t(levels_.size()), levels_.emplace_back();
      place_[i - begin_] = index;
      if constexpr (kIsRotated) {
        if (direction) levels_[index].frame.include(box);
      } else {
        levels_[index].include(box);
      }
    }

    // Rotated boxes can be measured only once their level's axes are known.
    if constexpr (kIsRotated) {
      for (Level& level : levels_) level.frame.finish();
      for (int64_t i = begin_; i < end_; ++i) {
        if (place_[i - begin_] != kNoLevel) levels_[place_[i - begin_]].include(box_at(boxes_, i));
      }
    }
  }

  // Sizes each level's cells and table, and returns the number of cells in all.
  int64_t lay_out_cells() {
    int64_t cells = 0;
    for (Level& level : levels_) {
      // A row of cells is one range whatever its length, so cells are narrow and tall.
      level.x.cells_per_unit = 1 / maximum(reach(level.x, level.x.total / level.boxes), 1e-300);
      level.y.cells_per_unit = 1 / maximum(6 * reach(level.y, level.y.total / level.boxes), 1e-300);
      level.table_bits = minimum(64 - __builtin_clzll(level.boxes), 24);
      level.first_cell = cells;
      cells += level.cells();
    }
    return cells;
  }

  // A counting sort, which leaves each box's position in place_.
  void sort_into_cells() {
    const int64_t size = end_ - begin_, no_cell = lay_out_cells();
    std::fill_n(starts_.reserve(no_cell + 1), no_cell + 1, 0);
    for (int64_t i = 0; i < size; ++i) {
      int64_t cell = no_cell;
      if (place_[i] != kNoLevel) {
        const Level& level = levels_[place_[i]];
        const auto [x, y] = level.frame.extents(box_at(boxes_, begin_ + i));
        cell = level.first_cell + level.cell(level.y.cell(y.centre), level.x.cell(x.centre));
      }
      place_[i] = uint32_t(cell);
    }
    // A loop of its own, so that many of its cache misses overlap.
    for (int64_t i = 0; i < size; ++i) ++starts_[place_[i]];
    std::partial_sum(starts_.data(), starts_.data() + no_cell + 1, starts_.data());

    const int64_t blocks = blocks_for<T>(size);
    sorted_.reserve(blocks)[blocks - 1] = {};
    std::fill_n(struck_.reserve(blocks), blocks, 0);
    for (int64_t i = 0; i < size; ++i) place_[i] = --starts_[place_[i]];
    for (int64_t i = 0; i < size; ++i) {
      prefetch_block(place_[minimum(i + 16, size - 1)]);
      set_box(sorted_.data(), place_[i], box_at(boxes_, begin_ + i));
    }
    if (!verdicts_.suppressors) return;
    candidate_at_.reserve(size);
    for (int64_t i = 0; i < size; ++i) candidate_at_[place_[i]] = uint32_t(begin_ + i);
  }

  PYDET_INLINE void prefetch_block(uint32_t place) const {
    const uintptr_t block = reinterpret_cast<uintptr_t>(sorted_.data() + place / kBlockSize<T>);
    for (size_t line = 0; line < sizeof(Block); line += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(block + line));
  }

  PYDET_INLINE bool is_struck(int64_t candidate) const {
    const uint32_t place = place_[candidate - begin_];
    return struck_[place / kBlockSize<T>] >> place % kBlockSize<T> & 1;
  }

  // Adds to ranges_ the cells in which `box` may suppress something.
  PYDET_INLINE void find_neighbours(const Shape<T>& box) {
    if (!(box.area > 0)) return;
    for (const Level& level : levels_) {
      const auto [x, y] = level.frame.extents(box);
      if (!is_comparable(level.x, x.side) || !is_comparable(level.y, y.side)) continue;
      const auto add = [&](int64_t first, int64_t last) {
        // Not push_back, which compilers do not always inline.
        if (range_count_ == ranges_.size()) ranges_.resize(2 * range_count_ + 64);
        ranges_[range_count_++] = {uint32_t(level.first_cell + first), uint32_t(level.first_cell + last)};
      };
      const auto [left, right] = cells_in_reach(level.x, x);
      const auto [top, bottom] = cells_in_reach(level.y, y);
      const int64_t cells = level.cells(), columns = right - left + 1, rows = bottom - top + 1;
      if (rows * kBlockSize<T> >= level.boxes || double(columns) * double(rows) >= double(cells)) {
        add(0, cells);
        continue;
      }
      for (int64_t row = top; row <= bottom; ++row) {
        const int64_t first = level.cell(row, left), last = first + columns;
        add(first, minimum(last, cells));
        if (last > cells) add(0, last - cells);
      }
    }
  }

  // Turns ranges of cells into ranges of boxes. No branch waits for these loads.
  PYDET_INLINE void fetch_ranges() {
    for (size_t i = 0; i < range_count_; ++i) {
      Range& range = ranges_[i];
      range = {starts_[range.begin], starts_[range.end]};
      prefetch_block(range.begin), prefetch_block(range.end);
    }
  }

  PYDET_INLINE void strike(int64_t survivor, size_t first_range, size_t end_range) {
    if (!kIsRotated && verdicts_.suppressors) return strike<true>(survivor, first_range, end_range);
    strike<false>(survivor, first_range, end_range);
  }

  // Whole blocks are tested. That is harmless: their other boxes are candidates too.
  template <bool kRecords>
  PYDET_INLINE void strike(int64_t survivor, size_t first_range, size_t end_range) {
    const Block kept = broadcast(box_at(boxes_, survivor));
    const Block* const sorted = sorted_.data();
    LaneBits* const struck = struck_.data();
    const SuppressionRule<T> rule = rule_;
    for (size_t i = first_range; i < end_range; ++i) {
      const Range range = ranges_[i];
      if (range.begin == range.end) continue;
      for (uint32_t block = range.begin / kBlockSize<T>; block <= (range.end - 1) / kBlockSize<T>; ++block) {
        const unsigned hits = bits(rule.suppresses(kept, sorted[block]));
        for (unsigned fresh = kRecords ? hits & ~struck[block] : 0; fresh;)
          verdicts_.drop(candidate_at_[block * kBlockSize<T> + pop_lane(fresh)], survivor);
        struck[block] |= hits;
      }
    }
  }

  const SuppressionRule<T> rule_;
  const Verdicts verdicts_;
  const double least_ratio_, most_ratio_, reach_scale_;
  const Block* const boxes_;
  const int64_t begin_, end_;
  uint32_t common_directions_ = 0;
  std::vector<Level> levels_;
  std::vector<Range> ranges_;
  size_t range_count_ = 0;
  Buffer<uint32_t> place_;         // of each candidate in sorted_
  Buffer<uint32_t> starts_;        // of each cell in sorted_
  Buffer<Block> sorted_;           // by level and cell
  Buffer<LaneBits> struck_;        // a bit for each box of sorted_
  Buffer<uint32_t> candidate_at_;  // the inverse of place_, if suppressors are wanted
};

}  // namespace
}  // namespace pydet::cpu
