// The linear assignment problem: a thread for an image, and a lane for a column.
#pragma once

#include "common/bipartite.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

class PathSolver {
  using V = Vec<double>;
  static constexpr int kWidth = kLanes<V>;
  static constexpr double kFar = kInfinity<double>;
  // The distance of a column that is settled. No comparison with it holds.
  static constexpr double kClosed = std::numeric_limits<double>::quiet_NaN();

 public:
  explicit PathSolver(const CostMatrix& matrix)
      : matrix_(matrix),
        width_(ceil_div(matrix.columns, 2 * kWidth) * 2 * kWidth),
        costs_(matrix.rows * width_),
        distance_(width_),
        from_(width_),
        row_dual_(matrix.rows),
        column_dual_(width_),
        row_of_(matrix.columns, -1),
        column_of_(matrix.rows, -1),
        via_(matrix.columns),
        pairs_{row_of_.data(), column_of_.data(), via_.data()} {
    with_storage_type(matrix.costs.dtype, [&](auto stored) { read_costs<decltype(stored)>(); });
  }

  const Pairing& solve() {
    for (int row = 0; row < matrix_.rows; ++row) add(row);
    return pairs_;
  }

 private:
  struct Settled {
    int column;
    double distance;
  };

  template <class S>
  void read_costs() {
    const int64_t whole = matrix_.costs.stride[1] == 1 ? matrix_.columns / kWidth * kWidth : 0;
    for (int64_t row = 0; row < matrix_.rows; ++row) {
      const S* const from = matrix_.costs.as<S>() + matrix_.origin + matrix_.costs.offset(row);
      double* const to = costs_.data() + row * width_;
      for (int64_t column = 0; column < whole; column += kWidth)
        store(to + column, tame_cost(load<V>(from + column), V(matrix_.limit)));
      for (int64_t column = whole; column < width_; ++column)
        to[column] = column < matrix_.columns ? matrix_.at(row, column) : kFar;
    }
  }

  void add(int start) {
    std::fill_n(distance_.data(), width_, kFar);
    settled_.clear();
    double reached = 0, least_loss = kFar;
    int row = start, dropped = start, column = -1;
    while (true) {
      const double offset = reached - row_dual_[row];
      if (offset < least_loss) least_loss = offset, dropped = row;
      const double nearest = relax(row, offset);
      if (nearest == kFar) break;
      reached = nearest, column = column_at(nearest);
      distance_[column] = kClosed, via_[column] = int32_t(from_[column]);
      if ((row = row_of_[column]) < 0) break;
      settled_.push_back({column, reached});
    }

    row_dual_[start] += reached;
    for (const Settled& settled : settled_) {
      row_dual_[row_of_[settled.column]] += reached - settled.distance;
      column_dual_[settled.column] -= reached - settled.distance;
    }
    row < 0 ? pairs_.augment(start, column) : pairs_.replace(start, dropped);
  }

  // Shortens the distances by way of `row`, and returns the least that is open.
  double relax(int row, double offset) {
    const double *const costs = costs_.data() + row * width_, *const duals = column_dual_.data();
    double* const distances = distance_.data();
    int64_t* const from = from_.data();
    V least[2] = {V(kFar), V(kFar)};
    for (int64_t first = 0, end = width_; first < end; first += 2 * kWidth) {
      PYDET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int64_t at = first + half * kWidth;
        const V through = (load<V>(costs + at) - load<V>(duals + at)) + V(offset),
                old = load<V>(distances + at);
        const V distance = minimum(through, old);
        store(from + at, select(through < old, Mask<double>(int64_t(row)), load<Mask<double>>(from + at)));
        store(distances + at, distance);
        least[half] = minimum(distance, least[half]);
      }
    }
    return smallest_lane(minimum(least[0], least[1]));
  }

  // Among the columns at that distance, the first that is free, which ends the search, or else the first.
  int column_at(double distance) const {
    int first = -1;
    for (int64_t at = 0; at < width_; at += kWidth) {
      for (unsigned lanes = bits(load<V>(distance_.data() + at) == V(distance)); lanes;) {
        const int column = int(at) + pop_lane(lanes);
        if (row_of_[column] < 0) return column;
        if (first < 0) first = column;
      }
    }
    return first;
  }

  const CostMatrix matrix_;
  const int64_t width_;
  Buffer<double> costs_, distance_;
  std::vector<int64_t> from_;
  std::vector<double> row_dual_, column_dual_;
  std::vector<int32_t> row_of_, column_of_, via_;
  std::vector<Settled> settled_;
  const Pairing pairs_;
};

void run(const LinearAssignment& problem, const Threads& threads) {
  const int64_t points = problem.cost.size[2];
  threads.parallel_for(problem.cost.size[0], (1 << 15) / (problem.cost.size[1] * points + 1),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t image = begin; image < end; ++image) {
                           const CostMatrix matrix = problem.matrix(image);
                           PathSolver solver(matrix);
                           const Pairing& pairs = solver.solve();
                           for (int64_t point = 0; point < points; ++point)
                             problem.index[image * points + point] = pairs.index(matrix, point);
                         }
                       });
}

}  // namespace
}  // namespace pydet::cpu
