"""Says how the reading of a table differs from that under rules 1, so that `plan` can say why it trains again."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import Column
from study.data.options import ReadOptions
from study.data.study_lines import some
from study.data.tabular import legacy
from study.data.tabular.files import TableFile
from study.data.tabular.identifiers import DISTINCT_ID
from study.data.tabular.labels import Labels
from study.data.tabular.treatments import EMPTY, Treatment


def corrections(
    files: Sequence[TableFile], treatments: Mapping[str, Treatment], labels: Labels, options: ReadOptions
) -> tuple[str, ...]:
    """The first file has the training rows."""
    file, identifiers, codes = files[0], [], []
    for name, treatment in treatments.items():
        column = file.find(name)[0]
        if treatment.kind == "left out" and treatment.reason not in (DISTINCT_ID, EMPTY):
            identifiers.append(name)
        elif treatment.kind == "categories" and column.is_categorical and legacy.is_numeric(column.cells):
            codes.append(name)
    words = [file.label, *(name for name, treatment in treatments.items() if treatment.kind == "categories")]
    booleans = [name for name in words if _mixes_booleans([column for each in files for column in each.find(name)])]
    firsts = [
        each.table.columns[0] for each in files if each.table.layout.separator and each.table.columns[0].name in words
    ]
    has_sign = any(pc.any(pc.starts_with(column.cells, "# ")).as_py() for column in firsts)
    found = [
        booleans and f"True and False in {some(booleans)} were other values in each file",
        has_sign and "the # at the start of some rows was dropped",
        identifiers and f"{some(identifiers)} names or numbers the rows, but was a feature",
        codes and f"the categories of {some(codes)} were read as quantities",
        labels.has_equal_numbers and "labels such as 01 and 1 were merged",
        options.columns and not file.table.has_header and "a row of values was taken for the header",
    ]
    return tuple(each for each in found if isinstance(each, str))


def _mixes_booleans(columns: Sequence[Column]) -> bool:
    return any(pa.types.is_boolean(each.type) for each in columns) and any(each.is_text for each in columns)
