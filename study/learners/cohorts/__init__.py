"""Trainings that run together, and the GPU's fast paths that span whole steps: stacks and CUDA graphs."""
