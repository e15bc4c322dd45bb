"""Settings that reach every branch of every built-in criterion."""

import pytest
import torch

import criteria


def cubic(u):
    return u**3


def hinge(u):
    """The disutility of CVaR at 0.7: its optimum is at a kink."""
    return u.relu() / 0.3


def soft_hinge(u):
    """Not normalised: it is above 0 at 0, and its slope passes 1 elsewhere."""
    return 5 * torch.logaddexp(u, torch.zeros_like(u))


def parabola(u):
    """Not monotone. Its certainty equivalent is the mean plus the variance."""
    return u + u**2


def kl_conjugate(u):
    return u.exp() - 1


SETTINGS = [
    ("mean", {}),
    *[("cvar", {"beta": beta, "threshold": "learned"}) for beta in (0.3, 0.999)],
    *[("cvar", {"beta": 0.7, "threshold": mode}) for mode in ("exact", "frozen")],
    *[("dro", {"radius": radius, "threshold": "exact"}) for radius in (1e-18, 0.05, 0.5, 40.5)],
    *[("dro", {"radius": 0.2, "order": order, "threshold": "exact"}) for order in (1.01, 1.5, 3, 12)],
    ("dro", {"radius": 1e-14, "order": 3, "threshold": "exact"}),
    ("dro", {"radius": 0.3, "threshold": "learned"}),
    ("dro", {"radius": 0.3, "order": 1.01, "threshold": "learned"}),
    ("dro", {"radius": 0.3, "order": 4, "threshold": "frozen"}),
    *[("tilted", {"gamma": gamma}) for gamma in (-3, -1e-7, 1e-12, 0.5, 2)],
    ("flooding", {"theta": 0.4}),
    ("softad", {"theta": 0.4}),
    *[("softad", {"theta": 2, "sigma": sigma}) for sigma in (0.1, 1e6)],
    *[("expected", {"f": f}) for f in ("square", "exp", "log1p", cubic)],
    *[("quantile", {"beta": beta}) for beta in (0.3, 0.5, 1)],
    *[("quantile", {"beta": beta, "side": "right"}) for beta in (0, 0.3, 0.5)],
    *[("oce", {"rho": rho}) for rho in ("linear", "quadratic", hinge, soft_hinge, parabola)],
    ("oce", {"rho": "exponential", "gamma": 0.7}),
    ("oce", {"rho": "cvar", "beta": 0.6}),
    *[("orlicz", {"radius": radius}) for radius in (1e-12, 0.1, 5)],
    ("orlicz", {"radius": 0.3, "divergence": "chi2"}),
    ("evar", {"beta": 0.6}),
    *[(name, {"tau": tau}) for name in ("variantile", "expectile") for tau in (0.1, 0.5, 0.8)],
    *[
        (name, {"theta": 1.5, "rho": rho})
        for name in ("inner", "outer")
        for rho in ("absolute", "quadratic", "huber", "logcosh", cubic)
    ],
    ("distortion", {"g": torch.sqrt}),
    ("distortion", {"g": cubic, "lipschitz": 3}),
    *[("inverted_cvar", {"alpha": alpha}) for alpha in (1e-6, 0.3)],
    *[("trimmed", {"alpha": alpha}) for alpha in (0.15, 0.499)],
    *[("human_aligned", {"a": a, "b": b}) for a, b in ((0.3, 0.4), (1, 0))],
    *[("extremile", {"r": r}) for r in (2.5, 300)],
    *[("esrm", {"aversion": aversion}) for aversion in (1e-9, 2, 1000)],
    *[("mean_variance", {"c": c}) for c in (-0.3, 0.5)],
    ("cpt", {}),
    ("cpt", {"reference": 1, "power": 0.5, "loss_weighting": 0.28, "gain_weighting": 0.9}),
    ("cpt", {"reference": 2, "power": 1, "loss_weighting": 1, "gain_weighting": 1}),
    *[("focal", {"gamma": gamma}) for gamma in (0.5, 2)],
    *[("gce", {"q": q}) for q in (1e-9, 0.7)],
    # In the tests' batches of seven, these drop whole examples, so the objective equals the value.
    ("doro", {"epsilon": 1 / 7, "beta": 0.6}),
    ("doro", {"epsilon": 2 / 7, "radius": 0.3}),
]

# Those that see more than the losses, for two groups and three classes.
WITH_EXTRAS = [
    ("group_dro", {"step": 0.5, "adjustment": 2, "group_sizes": [90, 10]}),
    ("vrex", {"penalty": 100, "warmup": 1, "num_groups": 2}),
    ("irm", {"penalty": 100, "warmup": 1, "num_groups": 2}),
    ("logit_adjusted", {"class_sizes": [80, 20, 0]}),
]

MEANS = [
    ("focal", {"gamma": 0}),
    ("gce", {"q": 0}),
    ("doro", {"epsilon": 0, "beta": 0}),
    ("mean", {}),
    *[
        (name, {key: 0, "threshold": mode})
        for name, key in (("cvar", "beta"), ("dro", "radius"))
        for mode in ("learned", "exact", "frozen")
    ],
    ("tilted", {"gamma": 0}),
    ("evar", {"beta": 0}),
    ("oce", {"rho": "linear"}),
    ("oce", {"rho": "exponential", "gamma": 0}),
    ("oce", {"rho": "cvar", "beta": 0}),
    ("expectile", {"tau": 0.5}),
    ("inverted_cvar", {"alpha": 1}),
    ("trimmed", {"alpha": 0}),
    ("human_aligned", {"a": 0.3, "b": 1}),
    ("extremile", {"r": 1}),
    ("mean_variance", {"c": 0}),
    ("cpt", {"power": 1, "aversion": 1, "loss_weighting": 1, "gain_weighting": 1}),
]


def each(settings):
    """Runs a test for each (name, parameters)."""
    ids = ["-".join([name, *(str(getattr(v, "__name__", v)) for v in given.values())]) for name, given in settings]
    return pytest.mark.parametrize(("name", "parameters"), settings, ids=ids)


def doubles(values):
    return torch.as_tensor(values, dtype=torch.float64)


def value(name, losses, weights=None, **parameters):
    return criteria.create(name, **parameters).value(doubles(losses), weights).tolist()


def exactly(expected):
    """The promised accuracy of a value in float64."""
    return pytest.approx(expected, rel=1e-9, abs=1e-9)
