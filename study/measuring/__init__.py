"""From a trial's weights to its outputs, and from outputs to metrics."""
