import pytest

import stabviz


@pytest.fixture(scope="package")
def diabetes_report():
    return stabviz.report("progression ~ .", stabviz.datasets.diabetes(), rng=1)
