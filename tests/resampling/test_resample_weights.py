import numpy as np
import pytest

from stabviz.resampling import Resampler, resolve_seed

SCHEMES = ["exponential", "bootstrap", "halves"]


@pytest.mark.parametrize("n_rows", [7, 3_000, 20_000])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_do_not_depend_on_the_batches(scheme, n_rows):
    resampler = Resampler(scheme, 14, 5, n_rows)
    batches = [resampler.draw_weights(start, stop) for start, stop in [(0, 1), (1, 8), (8, 14)]]
    np.testing.assert_array_equal(np.vstack(batches), resampler.draw_weights(0, 14))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weight_totals_of_aggregated_rows_have_multinomial_variance(scheme):
    counts = np.array([1.0, 4, 25, 970])
    totals = Resampler(scheme, 4_000, 0, 4, counts).draw_weights(0, 4_000) * counts
    np.testing.assert_allclose(totals.sum(axis=1), 1_000)
    np.testing.assert_allclose(totals.var(axis=0), counts * (1 - counts / 1_000), rtol=0.15)


def test_halves_are_complementary_and_do_not_split_clusters():
    weights = Resampler("halves", 6, 0, 30, clusters=np.arange(30) % 10).draw_weights(0, 6)
    np.testing.assert_array_equal(weights[::2] + weights[1::2], 2)
    np.testing.assert_array_equal(weights[:, :10], weights[:, 10:20])
    assert (np.count_nonzero(weights, axis=1) == 15).all()


def test_weights_are_uncorrelated_with_user_draws_from_the_same_seed():
    user_draws = np.random.default_rng(3).exponential(size=2_000)
    assert (
        abs(np.corrcoef(user_draws, Resampler("exponential", 1, 3, 2_000).draw_weights(0, 1)[0])[0, 1]) < 0.1
    )


def test_resolve_seed_accepts_integers_and_generators_only():
    assert resolve_seed(np.int64(7)) == 7
    assert resolve_seed(np.random.default_rng(1)) == resolve_seed(np.random.default_rng(1))
    with pytest.raises(TypeError, match="rng must be"):
        resolve_seed("seed")
