"""A study as one zip file for someone else, which users call a pack. `execution.packs` are another thing."""
