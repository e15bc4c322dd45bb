"""A user's data as a table: a row for each example, a column for the label, and features in the others.

`reader.read` takes the steps in order. It opens each file (`files`), divides it by any split column (`split_rows`),
decides what each column is (`treatments`, with `identifiers` and `text_kinds`), numbers the classes (`labels`) and the
groups (`group_columns`), refuses all that is wrong at once (`problems`), learns the features (`learn`), applies them to
each split (`encoding`), and says what it read: in words (`summary`), and as keys for the plan (`keys`).
"""

from study.data.tabular.encoding import Encoding
from study.data.tabular.reader import read

__all__ = ["Encoding", "read"]
