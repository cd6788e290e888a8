"""Against values worked by hand, and against every possible resample."""

import itertools

import numpy as np
import pytest

from rnd.training.report.statistics import band, improvement, iqm, optimality_gap, performance_profile


def strata(*rows):
    return [np.array(row, float) for row in rows]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7], 7),
        ([1, 2, 9], 4),  # a quarter of three runs rounds down to none
        ([100, 1, 2, 4], 3),
        ([0, 0, 3, 6, 1000], 3),
        ([8, 1, 2, 3, 4, 5, 6, 700], 4.5),
    ],
)
def test_the_iqm_drops_a_quarter_at_each_end(values, expected):
    assert iqm(strata(values)).value == expected


def test_an_interval_by_hand():
    """The middle three of five draws hold k ones: P(k >= 2) = 0.058, and P(k = 3) = 0.0067."""
    assert iqm(strata([0, 0, 0, 0, 1])) == pytest.approx((0, 0, 2 / 3))


def test_the_interval_is_that_of_all_possible_resamples_and_is_seeded():
    values = [0.3, 1.1, 1.9, 4.0, 9.5]
    every = [sum(sorted(draw)[1:4]) / 3 for draw in itertools.product(values, repeat=5)]
    _, low, high = estimate = iqm(strata(values))
    assert np.quantile(every, 0.02) <= low <= np.quantile(every, 0.03)
    assert np.quantile(every, 0.97) <= high <= np.quantile(every, 0.98)
    many = strata(np.sqrt(np.arange(30)))
    assert (iqm(strata(values)), iqm(many)) == (estimate, iqm(many))


def test_runs_are_resampled_within_their_environment():
    assert iqm(strata([0, 0, 0, 0], [1, 1, 1, 1])) == (0.5, 0.5, 0.5)
    assert iqm(strata([0, 0, 0, 0, 1, 1, 1, 1])) == (0.5, 0, 1)


def test_one_run_has_no_interval():
    for estimate in (iqm(strata([1, 2], [3])), improvement(strata([1, 2]), strata([3]))):
        assert np.isnan(estimate).tolist() == [False, True, True]


def test_the_probability_of_improvement_counts_ties_as_half_and_averages_environments():
    ours, theirs = strata([1, 2, 4], [500, 600]), strata([2, 3], [1, 2, 3])
    assert improvement(ours[:1], theirs[:1]).value == pytest.approx(2.5 / 6)
    assert improvement(ours, theirs).value == pytest.approx((2.5 / 6 + 1) / 2)
    assert improvement(ours[1:], theirs[1:]) == (1, 1, 1)


def test_it_agrees_with_rliable():
    """The figures are rliable 1.2.0's, from 10,000 resamples for the IQM and 2,000 for the probability."""
    ours = strata(
        [0.67, 0.7, 0.72, 0.1, 0.64, 0.33, 0.61, 0.14, 0.22, 1.07],
        [0.53, 0.44, 0.65, 0.2, 0.15, 0.33, 0.7, 0.73, 1.01, 0.38],
        [0.46, 0.95, 0.19, 0.75, 0.75, 1.24, 0.71, 2.33, 1.09, 0.45],
    )
    theirs = strata(
        [0.17, 0.25, 0.82, 0.39, 0.35, 1.03, 0.05, 0.3, 0.73, 0.24],
        [0.43, 0.06, 0.37, 0.45, 0.8, 0.76, 0.23, 0.72, 0.47, 0.58],
        [1.09, 0.46, 1.35, 0.18, 0.81, 0.65, 1.97, 0.42, 0.19, 0.3],
    )
    for estimate, value, *ends in [
        (iqm(ours), 0.591875, 0.461, 0.716),
        (improvement(ours, theirs), 0.545, 0.385, 0.693),
    ]:
        assert estimate.value == pytest.approx(value, abs=1e-6)
        assert estimate[1:] == pytest.approx(ends, abs=0.015)


def test_a_band_spans_the_steps_that_all_runs_reach():
    long, short = (np.array([0.0, 2, 4]), np.array([0.0, 4, 8])), (np.array([1.0, 2]), np.array([6.0, 0]))
    assert [field.tolist() for field in band([[long, short]])] == [[1, 2], [4, 2], [4, 2], [2, 0], [6, 4]]
    assert band([[short, (np.array([3.0]), np.array([1.0]))]]).x.size == 0


def test_a_band_is_the_iqm_and_its_interval_at_each_step():
    curves = [(np.array([1.0, 2]), np.array([last, 3 * (1 - last)])) for last in (0, 0, 0, 0, 1)]
    expected = [[1, 2], [0.2, 2.4], [0, 3], [0, 1], [2 / 3, 3]]
    np.testing.assert_allclose(band([curves]), expected)


def test_the_optimality_gap_counts_no_excess_and_weighs_environments_alike():
    assert optimality_gap(strata([0.5, 3], [0, 0, 0, 1])).value == pytest.approx((0.25 + 0.75) / 2)
    assert optimality_gap(strata([1, 2], [0.5, 0.5])) == (0.25, 0.25, 0.25)


def test_a_profile_is_the_fraction_of_runs_above_each_threshold():
    fraction, low, high = performance_profile(strata([0.5, 3], [0, 0, 0, 1]), np.array([-1, 0, 0.5, 3]))
    assert fraction.tolist() == [1, (1 + 0.25) / 2, (0.5 + 0.25) / 2, 0]
    assert (low.tolist(), high[[0, 1, 3]].tolist()) == ([1, 0.5, 0, 0], [1, (1 + 0.75) / 2, 0])
