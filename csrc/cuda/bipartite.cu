// The linear assignment problem: a block for an image. A thread looks after every kThreads-th column.
#include "common/bipartite.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;
constexpr unsigned kTaken = 1u << 31;

// A free column wins a tie, since it ends the search. Then the lower one does.
struct Nearest {
  double distance;
  unsigned column;  // with kTaken if it has a row

  PYDET_DEVICE void merge(Nearest other) {
    if (other.distance < distance || (other.distance == distance && other.column < column)) *this = other;
  }
};

// For every image, arrays of `size` elements.
struct Workspace {
  int64_t size;
  double *distance, *row_dual, *column_dual;
  int32_t *is_settled, *row_of, *column_of, *via;

  PYDET_DEVICE Workspace of(int64_t image) const {
    const int64_t at = image * size;
    return {size,        distance + at,  row_dual + at, column_dual + at, is_settled + at,
            row_of + at, column_of + at, via + at};
  }
};

PYDET_DEVICE Nearest nearest_in_block(Nearest mine) {
  __shared__ Nearest of_warp[kWarps];
  for (int step = kWarp / 2; step > 0; step /= 2) {
    mine.merge(
        {__shfl_xor_sync(kAllLanes, mine.distance, step), __shfl_xor_sync(kAllLanes, mine.column, step)});
  }
  if (lane_index() == 0) of_warp[warp_index()] = mine;
  __syncthreads();
  for (int warp = 0; warp < kWarps; ++warp) mine.merge(of_warp[warp]);
  __syncthreads();
  return mine;
}

PYDET_DEVICE void add_row(int start, const CostMatrix& matrix, const Workspace& work, const Pairing& pairs) {
  const int thread = int(threadIdx.x);
  double reached = 0, least_loss = kInfinity<double>;
  int row = start, dropped = start, column = -1;
  while (row >= 0) {
    const double offset = reached - work.row_dual[row];
    if (offset < least_loss) least_loss = offset, dropped = row;
    Nearest nearest{kInfinity<double>, ~0u};
    for (int64_t j = thread; j < matrix.columns; j += kThreads) {
      if (row == start) work.distance[j] = kInfinity<double>, work.is_settled[j] = 0;
      if (work.is_settled[j]) continue;
      const double through = (matrix.at(row, j) - work.column_dual[j]) + offset;
      if (through < work.distance[j]) work.distance[j] = through, work.via[j] = row;
      nearest.merge({work.distance[j], unsigned(j) | (work.row_of[j] < 0 ? 0u : unsigned(kTaken))});
    }
    nearest = nearest_in_block(nearest);
    if (nearest.distance == kInfinity<double>) break;
    reached = nearest.distance, column = int(nearest.column & ~kTaken), row = work.row_of[column];
    if (row >= 0 && column % kThreads == thread) work.is_settled[column] = 1;
  }

  for (int64_t j = thread; j < matrix.columns; j += kThreads) {
    if (!work.is_settled[j]) continue;
    work.row_dual[work.row_of[j]] += reached - work.distance[j];
    work.column_dual[j] -= reached - work.distance[j];
  }
  __syncthreads();
  if (thread == 0) {
    work.row_dual[start] += reached;
    row < 0 ? pairs.augment(start, column) : pairs.replace(start, dropped);
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads) augmenting_kernel(LinearAssignment problem, Workspace all) {
  const int64_t image = blockIdx.x, points = problem.cost.size[2];
  const CostMatrix matrix = problem.matrix(image);
  const Workspace work = all.of(image);
  const Pairing pairs{work.row_of, work.column_of, work.via};
  for (int64_t i = threadIdx.x; i < work.size; i += kThreads) {
    work.row_dual[i] = work.column_dual[i] = 0, work.row_of[i] = work.column_of[i] = -1;
  }
  __syncthreads();
  for (int row = 0; row < matrix.rows; ++row) add_row(row, matrix, work, pairs);
  for (int64_t point = threadIdx.x; point < points; point += kThreads)
    problem.index[image * points + point] = pairs.index(matrix, point);
}

}  // namespace

template <>
void solve(const LinearAssignment& problem, Context& context) {
  const int64_t images = problem.cost.size[0], size = std::max(problem.cost.size[1], problem.cost.size[2]),
                all = images * size;
  double* const reals = context.allocate<double>(3 * all);
  int32_t* const integers = context.allocate<int32_t>(4 * all);
  const Workspace work{size,     reals,          reals + all,        reals + 2 * all,
                       integers, integers + all, integers + 2 * all, integers + 3 * all};
  launch(context, augmenting_kernel, images, kThreads, problem, work);
}

}  // namespace pydet::cuda
