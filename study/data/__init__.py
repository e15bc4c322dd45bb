"""From a file to batches: the readers, named splits, conditions and batch sources."""
