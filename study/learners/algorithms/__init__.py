"""The built-in algorithms, by their names in a study file."""

from study.learners.algorithm import Algorithm
from study.learners.algorithms import batchwise, convex, invariance, two_stages

BUILT_IN: dict[str, type[Algorithm]] = {
    "mixup": batchwise.Mixup,
    "arl": batchwise.ARL,
    "jtt": two_stages.JTT,
    "dfr": two_stages.DFR,
    "eiil": two_stages.EIIL,
    "coral": invariance.CORAL,
    "dann": invariance.DANN,
    "iga": invariance.IGA,
    "and_mask": invariance.ANDMask,
    "lsvrg": convex.LSVRG,
    "prospect": convex.Prospect,
    "exact": convex.Exact,
}
