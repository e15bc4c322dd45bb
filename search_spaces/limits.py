"""Limits far above real use, so that a mistake is refused at once instead of exhausting the machine."""

FILE_BYTES = 1_000_000
VALUES = 200_000  # counted after every YAML alias is expanded
DEPTH = 20
TRIALS = 100_000
AXES = 64  # of one method in a search. Changing it would change every draw
EPOCHS = 1_000_000
