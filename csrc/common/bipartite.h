// The linear assignment problem, by shortest augmenting paths (Jonker and Volgenant, 1987; Crouse, 2016).
//
// Rows join one by one. Dijkstra's search on the reduced costs finds the cheapest way to a free column. If
// forbidden pairs leave none, the row that is cheapest to do without is dropped, which keeps the most pairs.
#pragma once

#include "common/view.h"

namespace pydet {

// Costs saturate, so that their sums are finite. One that is not finite or is above the limit becomes the
// limit, which is what it costs to leave a row and a column unpaired.
template <class V>
PYDET_INLINE V tame_cost(V cost, V limit) {
  const V most(kLargestCoordinate<V>);
  return select(magnitude(cost) < V(kInfinity<V>), minimum(clamp(cost, V(0) - most, most), limit), limit);
}

// One image's costs, turned so that there are no more rows than columns.
struct CostMatrix {
  View costs;  // [rows, columns]
  int64_t origin;
  int rows, columns;
  bool is_transposed;
  double limit;

  PYDET_INLINE double at(int64_t row, int64_t column) const {
    return tame_cost(costs.read<double>(origin + costs.offset(row, column)), limit);
  }
};

struct LinearAssignment {
  View cost;                         // [B, G, N]
  View counts;                       // [B], int64, optional
  int64_t* index;                    // [B, N]
  double limit = kInfinity<double>;  // Only pairs that cost less are made.

  PYDET_INLINE CostMatrix matrix(int64_t image) const {
    const int objects = real_rows(counts, image, cost.size[1]), points = int(cost.size[2]);
    const bool turn = objects > points;
    const View costs{cost.data,
                     cost.dtype,
                     {},
                     {turn ? cost.stride[2] : cost.stride[1], turn ? cost.stride[1] : cost.stride[2]}};
    return {costs, cost.offset(image), turn ? points : objects, turn ? objects : points, turn, limit};
  }
};

// The pairs so far, and the search's tree.
struct Pairing {
  int32_t* row_of;     // for each column, or -1
  int32_t* column_of;  // for each row, or -1
  int32_t* via;        // the row from which the search reached each column

  // Moves each row on the path from `start` to `column` to its next column.
  PYDET_INLINE void augment(int start, int column) const {
    for (int row = -1; row != start;) {
      row = row_of[column] = via[column];
      const int left = column_of[row];
      column_of[row] = column, column = left;
    }
  }

  // `start` takes the place of `dropped`, unless it is that row itself.
  PYDET_INLINE void replace(int start, int dropped) const {
    const int column = column_of[dropped];
    column_of[dropped] = -1;
    if (dropped != start) augment(start, column);
  }

  // The object of a point.
  PYDET_INLINE int index(const CostMatrix& matrix, int64_t point) const {
    const int object = matrix.is_transposed ? column_of[point] : row_of[point];
    if (object < 0) return -1;
    return (matrix.is_transposed ? matrix.at(point, object) : matrix.at(object, point)) < matrix.limit
               ? object
               : -1;
  }
};

}  // namespace pydet
