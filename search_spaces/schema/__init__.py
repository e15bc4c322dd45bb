"""The keys of a study file, with their types, ranges and defaults.

The defaults here are those of the paper, and an identity hashes only what differs from them, so they must never change.
To give a study another default, fill the key in as if the file had it, as `study/planning/defaults.py` does.
"""

from search_spaces.schema.base import NAMED_SECTIONS, Plugged, Section, as_reference, is_reference, spelling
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
from search_spaces.schema.published import Published, Result
from search_spaces.schema.study import MetricBy, OwnMetric, Recipe, Search, StudyFile
from search_spaces.schema.training import (
    ALGORITHMS,
    MODELS,
    OPTIMIZERS,
    SWITCHES,
    Classifier,
    Freeze,
    Stepping,
    Steps,
    default_model,
)

__all__ = [
    "ALGORITHMS",
    "DATASETS",
    "IMAGE_KEYS",
    "LOSSES",
    "MODELS",
    "NAMED_SECTIONS",
    "OPTIMIZERS",
    "REGRESSION_LOSSES",
    "SWITCHES",
    "TABLE_KEYS",
    "Classifier",
    "Conditions",
    "DataFiles",
    "DataFunction",
    "Dataset",
    "Freeze",
    "Layout",
    "MetricBy",
    "OwnMetric",
    "Plugged",
    "Published",
    "Recipe",
    "Result",
    "Search",
    "Section",
    "Stepping",
    "Steps",
    "StudyFile",
    "as_reference",
    "default_model",
    "is_reference",
    "spelling",
]
