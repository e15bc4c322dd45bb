"""The keys of a study file, with their types, ranges and defaults.

The defaults here are those of the paper, and an identity hashes only what differs from them, so they must never change.
To give a study another default, fill the key in as if the file had it, as `study/planning/defaults.py` does.
"""

from search_spaces.schema.base import NAMED_SECTIONS, Plugged, Section, is_reference, spelling
from search_spaces.schema.data import (
    DATASETS,
    IMAGE_KEYS,
    LOSSES,
    REGRESSION_LOSSES,
    TABLE_KEYS,
    Conditions,
    DataFiles,
    DataFunction,
    Dataset,
)
from search_spaces.schema.layout import Layout
from search_spaces.schema.study import OwnMetric, Recipe, Search, StudyFile
from search_spaces.schema.training import MODELS, OPTIMIZERS, Classifier, Freeze, Steps, default_model

__all__ = [
    "DATASETS",
    "IMAGE_KEYS",
    "LOSSES",
    "MODELS",
    "NAMED_SECTIONS",
    "OPTIMIZERS",
    "REGRESSION_LOSSES",
    "TABLE_KEYS",
    "Classifier",
    "Conditions",
    "DataFiles",
    "DataFunction",
    "Dataset",
    "Freeze",
    "Layout",
    "OwnMetric",
    "Plugged",
    "Recipe",
    "Search",
    "Section",
    "Steps",
    "StudyFile",
    "default_model",
    "is_reference",
    "spelling",
]
