import pytest
import torch
from torch.testing import assert_close

from hnnlib.optim.solvers import MAX_DENSE_SIZE, conjugate_gradients, dense_solve, neumann_series


def system(eigenvalues):
    """A symmetric matrix, and a vector in its range."""
    torch.manual_seed(0)
    basis, _ = torch.linalg.qr(torch.randn(len(eigenvalues), len(eigenvalues)).double())
    matrix = basis * torch.tensor(eigenvalues).double() @ basis.T
    return matrix, matrix @ torch.randn(len(eigenvalues)).double()


@pytest.mark.parametrize("eigenvalues", [[0.01, 1, 30, 800], [0, 0, 0.5, 2, 90]])
def test_conjugate_gradients_and_the_dense_solve_give_the_shortest_solution(eigenvalues):
    matrix, b = system(eigenvalues)
    expected = torch.linalg.lstsq(matrix, b[:, None], rcond=1e-10, driver="gelsd").solution[:, 0]
    for solution in (conjugate_gradients(matrix.mv, b, 100), dense_solve(matrix.mv, b)):
        assert solution.status == "converged"
        assert_close(solution.vector, expected, atol=1e-6, rtol=0)


def test_a_truncated_solve_reports_its_true_residual():
    matrix, b = system([1, 2, 3, 4, 5])
    solution = conjugate_gradients(matrix.mv, b, 2)
    assert solution.status == "truncated"
    assert solution.residual == pytest.approx(
        float((matrix @ solution.vector - b).norm() / b.norm())
    )


def test_the_series_inverts_only_eigenvalues_below_two():
    matrix, b = system([0.5, 1.0, 1.9])
    assert_close(neumann_series(matrix.mv, b, 300).vector, torch.linalg.solve(matrix, b))
    matrix, b = system([0.5, 1.0, 2.1])
    assert neumann_series(matrix.mv, b, 30).status == "diverged"


def test_the_dense_solve_refuses_a_large_model():
    with pytest.raises(ValueError, match="method='implicit'"):
        dense_solve(lambda v: v, torch.ones(MAX_DENSE_SIZE + 1))


def test_a_series_whose_norms_overflow_has_diverged():
    solution = neumann_series(lambda v: 1000 * v, torch.full((4,), 100.0), steps=8)
    assert solution.vector.isfinite().all() and solution.status == "diverged"
