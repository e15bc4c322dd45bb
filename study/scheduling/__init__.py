"""Runs packs on Ray Tune, on this machine or a cluster. The only package that imports Ray."""
