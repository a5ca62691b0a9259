from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pydet import ops

from . import inputs
from .inputs import INF, NAN, floats, rng

sides = st.sampled_from([5, 0, 1, 2, 8, 9, 17])


def pairs_and_total(cost, index):
    columns = torch.where(index >= 0)[0]
    assert len(index[columns].unique()) == len(columns)
    return len(columns), float(cost.double()[index[columns], columns].sum())


def test_by_hand(device):
    # The greedy choice of the 1 would cost 1 + 9.
    assert ops.linear_assignment(floats([[[1, 2, 9], [3, 9, 9]]], device)).tolist() == [[1, 0, -1]]


@given(
    g=inputs.generators,
    rows=sides,
    columns=sides,
    levels=st.sampled_from([2, 5, 1000]),
    dtype=inputs.dtypes,
    layout=inputs.layouts,
)
def test_has_the_total_of_scipy_and_the_indices_of_the_twin(device, g, rows, columns, levels, dtype, layout):
    solve = pytest.importorskip("scipy.optimize").linear_sum_assignment
    cost = ((torch.randint(levels, (2, rows, columns), generator=g) - 1) / 7).to(dtype)
    counts = torch.tensor([rows, rows // 2])
    index = ops.linear_assignment(layout(cost.to(device)), counts.to(device)).cpu()
    assert torch.equal(index, ops.reference.linear_assignment(cost, counts))
    for matrix, count, found in zip(cost.double(), counts, index, strict=True):
        best = matrix[solve(matrix[:count].numpy())]
        assert pairs_and_total(matrix, found) == pytest.approx((len(best), float(best.sum())), abs=1e-9)


@given(
    g=inputs.generators,
    shape=st.sampled_from([(4, 4), (5, 3), (3, 5)]),
    share=st.sampled_from([0.5, 0.75, 1]),
)
def test_forbidden_pairs_leave_the_most_pairs_at_the_least_cost(device, g, shape, share):
    cost = inputs.spoil(torch.randint(-9, 9, shape, generator=g).float(), g, [NAN, INF, -INF], share)
    options = [[-1, *torch.where(column.isfinite())[0].tolist()] for column in cost.T]
    every = [rows for rows in product(*options) if len(set(rows) - {-1}) == len(rows) - rows.count(-1)]
    best = min(
        (pairs_and_total(cost, torch.tensor(rows)) for rows in every), key=lambda both: (-both[0], both[1])
    )
    index = ops.linear_assignment(cost[None].to(device)).cpu()
    assert pairs_and_total(cost, index[0]) == best
    assert torch.equal(index, ops.reference.linear_assignment(cost[None]))


@pytest.mark.parametrize("shape", [(40, 40), (30, 45), (45, 30)])
@pytest.mark.large
def test_many_forbidden_pairs_are_as_very_dear_ones(device, shape):
    solve = pytest.importorskip("scipy.optimize").linear_sum_assignment
    g = rng()
    costs = inputs.spoil(torch.rand(30, *shape, generator=g).double(), g, [INF], 0.95)
    for cost, index in zip(costs, ops.linear_assignment(costs.to(device)).cpu(), strict=True):
        best = cost[solve(cost.clamp(max=1000).numpy())]
        assert pairs_and_total(cost, index) == pytest.approx(
            (int(best.isfinite().sum()), float(best.nan_to_num(posinf=0).sum()))
        )


@pytest.mark.parametrize("shape", [(20, 300), (140, 130)])
def test_more_columns_than_a_block_has_threads(device, shape):
    cost = torch.rand(1, *shape, generator=rng())
    assert torch.equal(ops.linear_assignment(cost.to(device)).cpu(), ops.reference.linear_assignment(cost))


def test_ties_go_to_the_lower_index(device):
    assert ops.linear_assignment(torch.ones(1, 2, 4, device=device)).tolist() == [[0, 1, -1, -1]]
    assert ops.linear_assignment(torch.ones(1, 4, 2, device=device)).tolist() == [[0, 1]]


def test_huge_and_integer_costs(device):
    assert ops.linear_assignment(
        torch.tensor([[[1.7e308, -1.7e308], [-1.7e308, 1.7e308]]], dtype=torch.float64, device=device)
    ).tolist() == [[1, 0]]
    assert ops.linear_assignment(torch.tensor([[[2**40 + 1, 2**40]]], device=device)).tolist() == [[-1, 0]]


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["kernel", "twin"])
def test_a_limit_is_not_a_gate(module, device):
    # With the 0.9 forbidden, the most pairs would cost 0.7 + 0.7. One pair and two left over cost 0.1 + 0.8.
    cost = floats([[0.1, 0.7], [0.7, 0.9]], device)
    assert module.linear_assignment(cost).tolist() == [0, 1]
    assert module.linear_assignment(cost.where(cost < 0.8, INF)).tolist() == [1, 0]
    assert module.linear_assignment(cost, limit=0.8).tolist() == [0, -1]
    assert module.linear_assignment(cost, limit=-INF).tolist() == [-1, -1]
    assert module.linear_assignment(cost, limit=INF).tolist() == [0, 1]


@given(g=inputs.generators, rows=sides, columns=sides, limit=st.sampled_from([0.8, 0.3, 0.05]))
def test_a_limit_is_the_cost_of_staying_unpaired(device, g, rows, columns, limit):
    """The problem that lapjv solves for its `cost_limit`: each row and each column has a stand-in."""
    solve = pytest.importorskip("scipy.optimize").linear_sum_assignment
    cost = inputs.spoil(torch.rand(rows, columns, generator=g), g, [NAN, INF, -INF])
    extended = torch.full([rows + columns] * 2, limit / 2, dtype=torch.float64)
    extended[:rows, :columns], extended[rows:, columns:] = cost.where(cost.isfinite(), INF), 0
    expected = [row if row < rows else -1 for row in solve(extended.T)[1][:columns]]
    assert ops.linear_assignment(cost.to(device), limit=limit).tolist() == expected
    assert ops.reference.linear_assignment(cost, limit=limit).tolist() == expected


def test_a_limit_must_be_a_number():
    with pytest.raises(ValueError, match="limit must be a number"):
        ops.linear_assignment(torch.ones(2, 2), limit=NAN)
