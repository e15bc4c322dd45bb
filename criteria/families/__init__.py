"""The built-in criteria, one family in each file. Use `criteria.create`: this layout is not public."""
