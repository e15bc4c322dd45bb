"""Faster ways for one training to compute its step and its outputs. `paths` says which apply where."""
