import math

import pytest
import torch

import criteria
from criteria import check_collapse, create


class Formula(criteria.Criterion):
    """A user's criterion: only a forward, and one that cannot take a batch of vectors."""

    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, losses):
        assert losses.ndim == 1
        return self.formula(losses)


def weighted(shape):
    """A criterion that takes weights and has this shape in the error rate."""

    class Shaped(criteria.Criterion):
        def value(self, losses, weights=None):
            return shape((losses * weights).sum(-1))

    return Shaped()


def unweighted(shape):
    return Formula(lambda losses: shape(losses.mean()))


@pytest.mark.parametrize(
    ("name", "parameters", "verdict", "plateaus"),
    [
        ("mean", {}, "same", []),
        ("cvar", {"beta": 0}, "same", []),
        ("cvar", {"beta": 0.9}, "included", [(0.1, 1)]),
        ("cvar", {"beta": 1e-5}, "included", [(1 - 1e-5, 1)]),
        ("cvar", {"beta": 0.99999}, "included", [(1e-5, 1)]),
        ("dro", {"radius": 0.5}, "included", [(0.5, 1)]),
        ("dro", {"radius": 40.5}, "included", [(1 / 82, 1)]),
        ("dro", {"radius": 1e-4}, "included", [(1 / 1.0002, 1)]),
        ("dro", {"radius": 0.5, "order": 3}, "included", [(0.5, 1)]),
        ("orlicz", {"radius": 0.5, "divergence": "kl"}, "included", [(math.exp(-0.5), 1)]),
        ("orlicz", {"radius": 0.5, "divergence": "chi2"}, "included", [(0.5, 1)]),
        ("evar", {"beta": 0.9}, "included", [(0.1, 1)]),
        ("quantile", {"beta": 0.7}, "included", [(0, 0.3), (0.3, 1)]),
        ("quantile", {"beta": 0.7, "side": "right"}, "included", [(0, 0.3), (0.3, 1)]),
        ("quantile", {"beta": 1}, "included", [(0, 1)]),
        ("inverted_cvar", {"alpha": 0.25}, "included", [(0, 0.75)]),
        ("trimmed", {"alpha": 0.1}, "included", [(0, 0.1), (0.9, 1)]),
        ("oce", {"rho": "quadratic"}, "same", []),
        ("expected", {"f": "exp"}, "same", []),
        ("expected", {"f": torch.neg}, "reversed", []),
        ("expectile", {"tau": 0.9}, "same", []),
        ("human_aligned", {"a": 0.4, "b": 0.3}, "same", []),
        ("human_aligned", {"a": 0.5, "b": 0}, "same", []),
        ("variantile", {"tau": 0.1}, "extreme", []),
        ("variantile", {"tau": 0.5}, "extreme", []),
        ("mean_variance", {"c": 1}, "same", []),
        ("mean_variance", {"c": -1}, "same", []),
        ("mean_variance", {"c": 1.001}, "extreme", []),
        ("mean_variance", {"c": -1.001}, "none", []),
        ("flooding", {"theta": 0}, "same", []),
        ("flooding", {"theta": 1e-5}, "none", []),
        ("flooding", {"theta": 1}, "reversed", []),
        ("inner", {"theta": 0.3, "rho": "huber"}, "none", []),
        ("outer", {"theta": 0.499, "rho": "huber"}, "same", []),
        ("outer", {"theta": 0.5, "rho": "huber"}, "constant", []),
        ("outer", {"theta": 0.501, "rho": "huber"}, "reversed", []),
        ("softad", {"theta": 0.75}, "reversed", []),
    ],
)
def test_verdict_and_plateaus_follow_the_closed_form(name, parameters, verdict, plateaus):
    found = check_collapse(create(name, **parameters))
    assert found.verdict == verdict
    assert list(found.plateaus) == [pytest.approx(span, abs=2e-7) for span in plateaus]
    assert "numerical check" in found.explain()


@pytest.mark.parametrize("gamma", [1e-9, 2, 50, 1e3, 1e6, 1e9, 1e12, 1e300])
@pytest.mark.parametrize("sign", [1, -1])
def test_tilted_is_same_however_hard_it_tilts(gamma, sign):
    assert check_collapse(create("tilted", gamma=sign * gamma)).verdict == "same"
    assert check_collapse(create("tilted", gamma=sign * gamma), (0.2, 0.3)).verdict == "same"


@pytest.mark.parametrize("error_rates", [(0, 1), (0.1, 0.9), (0.6, 0.9)])
@pytest.mark.parametrize("steepness", [2, 5, 30, 100, 1e4, 3e5])
@pytest.mark.parametrize(("name", "parameter"), [("esrm", "aversion"), ("extremile", "r")])
def test_a_curve_that_rounds_to_one_has_no_plateau(name, parameter, steepness, error_rates):
    assert check_collapse(create(name, **{parameter: steepness}), error_rates).verdict == "same"


@pytest.mark.parametrize("make", [weighted, unweighted])
@pytest.mark.parametrize(
    ("shape", "verdict", "plateaus"),
    [
        (lambda p: p + 0.1 * (p * (1 - p)).sqrt(), "extreme", []),
        (lambda p: p + 0.01 * (p * (1 - p)).sqrt(), "extreme", []),
        (lambda p: p - 0.1 * (p * (1 - p)).sqrt(), "none", []),
        (lambda p: (200 * p).tanh(), "same", []),
        (lambda p: (200 * (p - 0.4)).sigmoid(), "same", []),
        (lambda p: (p - 0.5) ** 9, "same", []),
        (lambda p: -(p**40), "reversed", []),
        (lambda p: 1 - (0.6 - p).relu() ** 2, "included", [(0.6, 1)]),
        (lambda p: (p - 0.3).relu() ** 5, "included", [(0, 0.3)]),
        (lambda p: p - p.clamp(0.4, 0.45), "included", [(0.4, 0.45)]),
        (lambda p: -p.clamp(max=0.7), "reversed", [(0.7, 1)]),
        (lambda p: 1e-6 * p, "same", []),
        (lambda p: 1e6 + p, "same", []),
        (lambda p: p.sin() ** 2 + p.cos() ** 2, "constant", []),
        (lambda p: (9 * p).sin(), "none", []),
    ],
)
def test_a_users_criterion(make, shape, verdict, plateaus):
    found = check_collapse(make(shape))
    assert found.verdict == verdict
    assert list(found.plateaus) == [pytest.approx(span, abs=1e-3) for span in plateaus]


@pytest.mark.parametrize(
    ("formula", "verdict"),
    [
        (lambda losses: losses.sum(), "same"),
        (lambda losses: losses.float().exp().mean().log(), "same"),
        (lambda losses: (losses.float() - 0.5).abs().add(0.1).sqrt().mean(), "constant"),
        (lambda losses: (1000 * losses).logsumexp(-1) / 1000, "same"),
        (lambda losses: losses.max(), "included"),
        (lambda losses: losses.median(), "included"),
        (lambda losses: losses.topk(len(losses) // 10).values.mean(), "included"),
        (lambda losses: losses.mean() + 0.1 * losses.std(), "extreme"),
    ],
)
def test_criteria_written_as_users_write_them(formula, verdict):
    assert check_collapse(Formula(formula)).verdict == verdict


def test_a_criterion_over_all_pairs_gets_short_vectors():
    def gini(losses):
        assert len(losses) <= 1000
        return (losses[:, None] - losses).abs().mean()

    found = check_collapse(Formula(gini))
    assert (found.verdict, found.witness, found.resolution) == ("extreme", (0, 0.5, 1), 0.002)


def test_witnesses_show_what_they_claim():
    assert check_collapse(create("flooding", theta=0.3)).witness == pytest.approx((0, 0.3, 1))
    assert check_collapse(create("softad", theta=0.75)).witness == (0, 1)
    peak = check_collapse(Formula(lambda losses: losses.mean() + 0.1 * losses.std(correction=0))).witness[1]
    assert peak == pytest.approx(0.9975, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "parameters", "error_rates", "verdict", "plateaus"),
    [
        ("flooding", {"theta": 0.3}, (0.3, 1), "same", ()),
        ("flooding", {"theta": 0.3}, (0.2999, 1), "none", ()),
        ("flooding", {"theta": 0.3}, (0, 0.3), "reversed", ()),
        ("cvar", {"beta": 0.9}, (0, 0.1), "same", ()),
        ("cvar", {"beta": 0.9}, (0.05, 0.2), "included", ((0.1, 0.2),)),
        ("cvar", {"beta": 0.9}, (0.1, 0.2), "constant", ()),
        ("variantile", {"tau": 0.5}, (0, 0.5), "same", ()),
    ],
)
def test_a_range_of_error_rates(name, parameters, error_rates, verdict, plateaus):
    found = check_collapse(create(name, **parameters), error_rates)
    assert (found.verdict, found.plateaus) == (verdict, plateaus)
    assert (found.rates[0], found.rates[-1]) == error_rates


@pytest.mark.parametrize("error_rates", [(0.5, 0.5), (0.6, 0.2), (-0.1, 1), (0, 50), (0, math.nan)])
def test_a_bad_range_is_refused(error_rates):
    with pytest.raises(ValueError, match="0 ≤ least < greatest ≤ 1"):
        check_collapse(create("mean"), error_rates)


def test_a_value_that_is_not_finite_names_its_error_rate():
    ratio = Formula(lambda losses: losses.std() / losses.mean())
    with pytest.raises(ValueError, match=r"nan on zero-one losses with error rate 0\. Check it over a range"):
        check_collapse(ratio)
    assert check_collapse(ratio, (0.01, 1)).verdict == "reversed"


def test_the_plot_shows_the_curve_and_keeps_a_description_as_text(tmp_path):
    criterion = create("flooding", theta=0.3)
    criterion.describe = lambda: r"cost in $\undefined{$"
    figure = check_collapse(criterion).plot()
    figure.savefig(tmp_path / "curve.png")
    curve, witness = figure.axes[0].lines
    assert curve.get_ydata() == pytest.approx(abs(curve.get_xdata() - 0.3) + 0.3)
    assert witness.get_ydata() == pytest.approx([0.6, 0.3, 1])
    assert r"$\undefined{$" in figure.axes[0].get_title()
