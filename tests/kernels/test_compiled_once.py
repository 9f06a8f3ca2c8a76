"""Each kernel is compiled once: an argument of a slightly different type would compile it again."""

import stabviz
from stabviz.kernels.lasso import quadratic as lasso_quadratic
from stabviz.kernels.lasso import rows as lasso_rows
from stabviz.kernels.subsets import tree


def test_lasso_coefficients_reuse_the_compiled_path_kernels():
    for family in ("gaussian", "binomial"):
        data = stabviz.datasets.simulate(200, 4, family=family, rng=0)
        stabviz.bootstrap_lasso("y ~ .", data, family=family, n_resamples=4, rng=1).coefficients("min")
    assert len(lasso_quadratic.fit_quadratic_path.signatures) == len(lasso_rows.fit_row_path.signatures) == 1


def test_max_size_reuses_the_compiled_search_kernel():
    data = stabviz.datasets.simulate(200, 8, family="binomial", rng=0)
    for max_size in (None, 3):
        stabviz.vis("y ~ .", data, family="binomial", max_size=max_size, n_resamples=2, rng=1)
    assert len({signature[-1] for signature in tree.run_branch_and_bound.signatures}) == 1
