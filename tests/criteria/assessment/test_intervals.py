import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import criteria
from criteria import assess, create

MEAN, TAIL, SPREAD = create("mean"), create("cvar", beta=0.8), create("mean_variance", c=0.5)
LOSSES = np.random.default_rng(0).beta(2, 5, size=(3, 400))
EPSILON = math.sqrt(math.log(2 * 3 / 0.05) / 800)


class PlainMean(criteria.Criterion):
    monotone = True

    def forward(self, losses):
        return losses.mean(-1)


@pytest.mark.parametrize(
    ("risk", "distortion"),
    [
        (MEAN, lambda s: s),
        (TAIL, lambda s: np.minimum(s / 0.2, 1)),
        (create("extremile", r=3), lambda s: 1 - (1 - s) ** 3),
        (create("quantile", beta=0.5), lambda s: s > 0.5),
    ],
)
def test_limits_are_the_integrals_of_the_bands_edges(risk, distortion):
    for row, losses in zip(assess(LOSSES, risk, bound=2).rows, LOSSES, strict=True):
        widths, survival = np.diff([0, *np.sort(losses), 2]), 1 - np.arange(401) / 400
        limits = [widths @ distortion(np.clip(survival + shift, 0, 1)) for shift in (-EPSILON, 0, EPSILON)]
        assert [row.lower, row.value, row.upper] == pytest.approx(limits, abs=1e-12)


def test_a_risk_that_is_not_monotone_takes_its_holder_margin():
    found = assess(LOSSES, SPREAD, bound=2)
    values, margin = LOSSES.mean(1) + 0.5 * LOSSES.var(1), (2 + 0.5 * 4) * EPSILON
    assert [row.lower for row in found.rows] == pytest.approx(values - margin)
    assert [row.upper for row in found.rows] == pytest.approx(values + margin)
    assert found.excess[0].model == f"model {values.argmin() + 1}"
    assert found.excess[0].holder_bound == pytest.approx(2 * margin)


def test_separate_intervals_show_that_the_best_model_is_the_best():
    (excess,) = assess({"bad": LOSSES[0] + 1, "good": LOSSES[1]}, MEAN, bound=2).excess
    assert (excess.model, excess.interval_bound) == ("good", 0)


def test_a_criterion_without_weights_gets_slightly_wider_limits():
    exact, plain = assess(LOSSES[0], [MEAN, PlainMean()], bound=1).rows
    assert exact.lower - 1 / 400 < plain.lower < exact.lower
    assert exact.upper < plain.upper < exact.upper + 1 / 400


@pytest.mark.parametrize(
    "risk",
    [MEAN, TAIL, PlainMean(), create("tilted", gamma=1), create("dro", radius=0.1), create("quantile", beta=0.99)],
)
def test_without_a_bound_there_is_no_upper_limit(risk):
    free, bounded = assess(LOSSES, risk), assess(LOSSES, risk, bound=1)
    assert [row.upper for row in free.rows] == [math.inf] * 3
    assert [row.lower for row in free.rows] == pytest.approx([row.lower for row in bounded.rows])
    assert free.excess[0].holder_bound == free.excess[0].interval_bound == math.inf


@pytest.mark.parametrize("risk", [create("quantile", beta=0.5), create("trimmed", alpha=0.2)])
def test_a_risk_that_ignores_the_tail_needs_no_bound(risk):
    assert assess(LOSSES, risk).rows[0].upper == pytest.approx(assess(LOSSES, risk, bound=1).rows[0].upper)


def test_negative_losses_have_no_floor_until_one_is_stated():
    assert assess(LOSSES - 1, MEAN, bound=0).rows[0].lower == -math.inf
    shifted, plain = assess(LOSSES - 1, MEAN, floor=-1, bound=0).rows[0], assess(LOSSES, MEAN, bound=1).rows[0]
    assert (shifted.lower + 1, shifted.upper + 1) == pytest.approx((plain.lower, plain.upper))


def test_one_example_says_only_what_the_bounds_say():
    rows = assess([0.5], [MEAN, TAIL, PlainMean()], bound=2).rows
    assert [(row.lower, row.value, row.upper) for row in rows] == [(0, 0.5, 2)] * 3


def test_each_model_has_the_band_of_its_own_sample_size():
    found = assess({"long": LOSSES[0], "short": LOSSES[1, :100]}, delta=0.1)
    assert found.epsilon == pytest.approx({"long": (math.log(40) / 800) ** 0.5, "short": (math.log(40) / 200) ** 0.5})


def test_intervals_cover_together_at_their_stated_rate():
    """Uniform losses make the band nearly tight; zero-one losses do so for the interval of the mean."""
    risks = {"mean": MEAN, "tail": TAIL, "median": create("quantile", beta=0.5), "spread": SPREAD}
    truth = {"uniform": [0.5, 0.9, 0.5, 0.5 + 1 / 24], "coin": [0.45, 1, 0, 0.45 + 0.45 * 0.55 / 2]}
    expected = np.concatenate(list(truth.values()))
    generator, repeats, delta = np.random.default_rng(1), 400, 0.2
    band_misses = interval_misses = 0
    for _ in range(repeats):
        losses = {"uniform": generator.random(200), "coin": generator.random(200) < 0.45}
        found = assess(losses, risks, delta=delta, bound=1)
        distance = max(stats.ks_1samp(losses["uniform"], lambda t: t).statistic, abs(losses["coin"].mean() - 0.45))
        band_missed = distance > found.epsilon["uniform"]
        missed = not all(
            row.lower - 1e-12 <= t <= row.upper + 1e-12 for row, t in zip(found.rows, expected, strict=True)
        )
        assert band_missed or not missed
        band_misses, interval_misses = band_misses + band_missed, interval_misses + missed
    assert 0 < interval_misses <= band_misses
    assert delta / 3 < band_misses / repeats <= delta


@pytest.mark.parametrize(
    "form",
    [
        torch.tensor,
        lambda matrix: matrix.tolist(),
        lambda matrix: list(torch.tensor(matrix, requires_grad=True)),
        lambda matrix: matrix[:, ::-1].astype(">f8"),
        lambda matrix: pd.DataFrame(matrix.T, columns=["model 1", "model 2", "model 3"]),
    ],
)
def test_every_form_of_losses_gives_the_same_rows(form):
    assert assess(form(LOSSES)).rows == assess(LOSSES).rows


def test_rows_make_a_data_frame_that_names_the_tail():
    frame = pd.DataFrame(assess(pd.Series(LOSSES[0])).rows)
    assert list(frame) == ["model", "risk", "value", "lower", "upper"]
    assert list(frame["risk"]) == ["mean", "mean of the worst 5%"]


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ({"a": [0.5, 3, 4]}, {"bound": 2}, r"loss number 2 of 'a' is 3, above the stated bound of 2.*\(2 losses"),
        ({"a": [0.5, -1]}, {"floor": 0}, "loss number 2 of 'a' is -1, below the stated floor"),
        ({"a": [0.5, math.nan]}, {}, "loss number 2 of 'a' is nan"),
        ({"a": ["low", "high"]}, {}, "losses of 'a' are not a vector or matrix of real numbers"),
        ({"a": 0.5}, {}, "reduction='none'"),
        ({1: [0.5], "1": [0.5]}, {}, "two models are called '1'"),
        ({}, {}, "no losses"),
        ([], {}, "one loss for each example"),
        (LOSSES.T, {}, "transpose it"),
        (LOSSES, {"delta": 95}, r"delta must be in \(0, 1\)"),
        (LOSSES, {"bound": math.nan}, "must be above its floor"),
        (LOSSES, {"risks": []}, "no criteria"),
        ([-5, 1], {"risks": create("expected", f="log1p")}, "is nan for 'model 1'"),
    ],
)
def test_bad_input_is_named(losses, options, message):
    with pytest.raises(ValueError, match=message):
        assess(losses, **options)


def test_the_plot_draws_each_cdf_and_keeps_names_as_text(tmp_path):
    names = ["_hidden", r"$\undefined{$"]
    figure = assess(dict(zip(names, LOSSES, strict=False))).plot()
    figure.savefig(tmp_path / "cdfs.png")
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == names
    assert len(axes.collections) == 2
    for line, losses in zip(axes.lines, LOSSES, strict=False):
        assert line.get_ydata() == pytest.approx(stats.ecdf(losses).cdf.evaluate(line.get_xdata()), abs=1e-6)
