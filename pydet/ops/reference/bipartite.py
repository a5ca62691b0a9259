"""The linear assignment problem by shortest augmenting paths (Jonker and Volgenant, 1987), in float64."""

import math

import torch
from torch import Tensor

from pydet.ops.reference.iou import clamp_coordinates


def linear_assignment(cost: Tensor, counts: Tensor | None = None, limit: float | None = None) -> Tensor:
    if cost.dim() == 2:
        return linear_assignment(cost.unsqueeze(0), counts, limit)[0]
    limit = math.inf if limit is None else limit
    costs = cost.detach().to("cpu", torch.float64)
    costs = clamp_coordinates(costs).where(costs.isfinite(), math.inf).clamp(max=limit)
    index = torch.full((len(cost), cost.shape[2]), -1)
    for image, matrix in enumerate(costs):
        matrix = matrix if counts is None else matrix[: int(counts[image])]
        is_tall = matrix.shape[0] > matrix.shape[1]
        row_of, column_of = _pair(matrix.T if is_tall else matrix)
        objects = column_of if is_tall else row_of
        (paired,) = torch.where(objects >= 0)
        kept = paired[matrix[objects[paired], paired] < limit]
        index[image, kept] = objects[kept]
    return index.to(cost.device)


def _pair(cost: Tensor) -> tuple[Tensor, Tensor]:
    """The row of each column and the column of each row, or -1."""
    rows, columns = cost.shape
    row_dual, column_dual = cost.new_zeros(rows), cost.new_zeros(columns)
    row_of, column_of = torch.full((columns,), -1), torch.full((rows,), -1)
    for start in range(rows):
        # Dijkstra's search for the nearest free column.
        distance, via = torch.full_like(column_dual, math.inf), torch.zeros_like(row_of)
        settled = torch.zeros(columns, dtype=torch.bool)
        row, reached, loss_without = start, 0.0, {}
        while row >= 0:
            loss_without[row] = reached - float(row_dual[row])
            through = (cost[row] - column_dual) + loss_without[row]
            shorter = (through < distance) & ~settled
            distance, via = through.where(shorter, distance), via.masked_fill(shorter, row)
            if (nearest := float(distance.masked_fill(settled, math.inf).min())) == math.inf:
                break
            ties = torch.where((distance == nearest) & ~settled)[0]
            column = int(ties[(row_of[ties] >= 0).int().argmin()])  # a free one first
            row, reached = int(row_of[column]), nearest
            settled[column] = row >= 0

        row_dual[start] += reached
        row_dual[row_of[settled]] += reached - distance[settled]
        column_dual[settled] -= reached - distance[settled]
        if row >= 0:  # No free column can be reached, so one row goes without.
            row = min(loss_without, key=loss_without.__getitem__)
            column, column_of[row] = int(column_of[row]), -1
        while row != start:
            row = row_of[column] = int(via[column])
            column_of[row], column = column, int(column_of[row])
    return row_of, column_of
