"""The crossed test, written out from its definition."""

import numpy as np
from scipy import stats


def degrees(*parts):
    """Each part is a variance and its degrees of freedom."""
    variances, own = np.array(parts).T
    bounds = variances * own / stats.chi2.ppf(0.2, own)
    return bounds.sum() ** 2 / (bounds**2 / own).sum()


def crossed(by_seed, covariances, examples, is_accuracy=False):
    """The interval's ends and p. `covariances` is the matrix of the seeds' values over samples of examples."""
    seeds, mean = len(by_seed), np.mean(by_seed)
    a = np.var(by_seed, ddof=1) / seeds
    b = max(0, covariances[~np.eye(seeds, dtype=bool)].mean()) + is_accuracy / examples**2
    t = stats.t(degrees((a, seeds - 1), (b, examples - 1)), scale=(a + b) ** 0.5)
    return [mean - t.ppf(0.975), mean + t.ppf(0.975), 2 * t.sf(abs(mean))]


def of_means(values, is_accuracy=False):
    """`values` has a row for each seed and a column for each example."""
    values = np.asarray(values, dtype=float)
    return crossed(values.mean(1), np.cov(values) / values.shape[1], values.shape[1], is_accuracy)
