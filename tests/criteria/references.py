"""Each criterion straight from its definition, in 50 digits or exact fractions. It shares nothing with the package."""

from fractions import Fraction
from itertools import pairwise

from mpmath import mp

mp = mp.clone()
mp.dps = 50

FUNCTIONS = {
    "square": lambda u: u**2,
    "exp": mp.exp,
    "log1p": mp.log1p,
    "sqrt": mp.sqrt,
    "cubic": lambda u: u**3,
    "absolute": abs,
    "quadratic": lambda u: u**2 / 2,
    "huber": lambda u: mp.sqrt(u**2 + 1) - 1,
    "logcosh": lambda u: mp.log(mp.cosh(u)),
    "hinge": lambda u: max(u, 0) / mp.mpf("0.3"),
    "soft_hinge": lambda u: 5 * mp.log1p(mp.exp(u)),
    "parabola": lambda u: u + u**2,
}


def reference(name, losses, parameters):
    def translate(setting):
        if callable(setting):
            return setting.__name__
        return setting if isinstance(setting, str) else mp.mpf(str(setting))

    given = {key: translate(setting) for key, setting in parameters.items() if key not in ("threshold", "lipschitz")}
    return float(globals()[name]([mp.mpf(loss) for loss in sorted(losses)], **given))


def argmin(f, low, high, steps=75):
    """Golden-section search, for a function with one valley."""
    ratio = (mp.sqrt(5) - 1) / 2
    a, b = high - ratio * (high - low), low + ratio * (high - low)
    fa, fb = f(a), f(b)
    for _ in range(steps):
        if fa < fb:
            high, b, fb = b, a, fa
            a = high - ratio * (high - low)
            fa = f(a)
        else:
            low, a, fa = a, b, fb
            b = low + ratio * (high - low)
            fb = f(b)
    return a


def minimum(f, low, high):
    return f(argmin(f, low, high))


def mean(xs):
    return mp.fsum(xs) / len(xs)


def cvar(xs, beta):
    return min(t + mean([max(x - t, 0) for x in xs]) / (1 - beta) for t in xs)


def dro(xs, radius, order=2):
    power = order / mp.mpf(order - 1)
    factor = (1 + order * (order - 1) * radius) ** (1 / mp.mpf(order))

    def dual(log_depth):
        t = xs[-1] - mp.exp(log_depth)
        return t + factor * mean([max(x - t, 0) ** power for x in xs]) ** (1 / power)

    return minimum(dual, -35, 40)


def tilted(xs, gamma):
    return mp.log(mean([mp.exp(gamma * x) for x in xs])) / gamma


def flooding(xs, theta):
    return abs(mean(xs) - theta) + theta


def softad(xs, theta, sigma=1):
    return theta + sigma**2 * mean([FUNCTIONS["huber"]((x - theta) / sigma) for x in xs])


def expected(xs, f):
    return mean([FUNCTIONS[f](x) for x in xs])


def quantile(xs, beta, side="left"):
    level = Fraction(mp.nstr(beta, 20))
    if side == "left":
        return min(x for x in xs if Fraction(sum(y <= x for y in xs), len(xs)) >= level)
    return max(x for x in xs if Fraction(sum(y < x for y in xs), len(xs)) <= level)


def oce(xs, rho, gamma=None, beta=None):
    f = (
        FUNCTIONS
        | {
            "linear": lambda u: u,
            "exponential": lambda u: mp.expm1(gamma * u) / gamma,
            "cvar": lambda u: max(u, 0) / (1 - beta),
            "quadratic": lambda u: (max(1 + u, 0) ** 2 - 1) / 2,
        }
    )[rho]
    return minimum(lambda t: t + mean([f(x - t) for x in xs]), xs[0] - 5, xs[-1] + 5)


def orlicz(xs, radius, divergence="kl"):
    if divergence == "chi2":
        return dro(xs, radius)
    return minimum(lambda s: mp.exp(s) * radius + tilted(xs, mp.exp(-s)), -30, 30)


def evar(xs, beta):
    return orlicz(xs, -mp.log(1 - beta))


def asymmetric_error(xs, tau, t):
    return 2 * mean([abs(int(x <= t) - tau) * (x - t) ** 2 for x in xs])


def expectile(xs, tau):
    return argmin(lambda t: asymmetric_error(xs, tau, t), xs[0], xs[-1])


def variantile(xs, tau):
    return asymmetric_error(xs, tau, expectile(xs, tau))


def inner(xs, theta, rho):
    return FUNCTIONS[rho](mean(xs) - theta)


def outer(xs, theta, rho):
    return mean([FUNCTIONS[rho](x - theta) for x in xs])


def by_rank(xs, w):
    n = mp.mpf(len(xs))
    return mp.fsum((w(i / n) - w((i - 1) / n)) * x for i, x in enumerate(xs, 1))


def choquet(xs, g):
    """∫ g(P(X > t)) dt over t ≥ 0, for X ≥ 0."""
    levels = sorted({0, *xs})
    return mp.fsum((high - low) * g(mp.mpf(sum(x > low for x in xs)) / len(xs)) for low, high in pairwise(levels))


def distortion(xs, g):
    return xs[0] + choquet([x - xs[0] for x in xs], FUNCTIONS[g])


def inverted_cvar(xs, alpha):
    return -cvar([-x for x in xs], 1 - alpha)


def trimmed(xs, alpha):
    return (mean(xs) - alpha * cvar(xs, 1 - alpha) - alpha * inverted_cvar(xs, alpha)) / (1 - 2 * alpha)


def human_aligned(xs, a, b):
    return by_rank(xs, lambda u: u + (3 - 3 * b) / (a**2 - a + 1) * (u**3 - (a + 1) * u**2 + a * u))


def extremile(xs, r):
    return by_rank(xs, lambda u: u**r)


def esrm(xs, aversion):
    return by_rank(xs, lambda u: mp.exp(aversion * u) / (mp.exp(aversion) - 1))


def mean_variance(xs, c):
    return mean(xs) + c * (mean([x**2 for x in xs]) - mean(xs) ** 2)


def cpt(xs, reference=0, power=0.88, aversion=2.25, loss_weighting=0.69, gain_weighting=0.61):
    def weighting(k):
        return lambda p: p**k / (p**k + (1 - p) ** k) ** (1 / k)

    hurt = choquet([aversion * max(x - reference, 0) ** power for x in xs], weighting(loss_weighting))
    return hurt - choquet([max(reference - x, 0) ** power for x in xs], weighting(gain_weighting))


def focal(xs, gamma):
    return mean([max(-mp.expm1(-x), 0) ** gamma * x for x in xs])


def gce(xs, q):
    return mean([-mp.expm1(-q * x) / q for x in xs])


def doro(xs, epsilon, beta=None, radius=None):
    """Each loss is repeated seven times, so that a share of sevenths is a whole number of them."""
    rest = sorted(xs * 7)[: round(7 * len(xs) * (1 - epsilon))]
    return cvar(rest, beta) if radius is None else dro(rest, radius)
