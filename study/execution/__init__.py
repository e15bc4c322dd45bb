"""Trains without Ray: packs of work, the worker and its attempts, reruns, and the epoch loop that they share."""
