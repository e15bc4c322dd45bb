"""The study file: reading it, checking it and expanding its grids. Nothing here imports torch."""

from search_spaces.document import StudyFileError
from search_spaces.loader import load, presets

__all__ = ["StudyFileError", "load", "presets"]
