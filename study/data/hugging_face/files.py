"""A Hugging Face Dataset in a file: a table as Parquet, and any other in the library's own format, Arrow."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from study.core.errors import InputError
from study.data.hugging_face import columns


def written(dataset: Any, origin: object) -> tuple[str, bytes]:
    """The file's suffix and its content. It has the images themselves, and not their paths."""
    from datasets.table import embed_table_storage

    if dataset.format["type"] == "custom":
        cure = "return it from a function, and give that function as the dataset"
        raise InputError(f"{origin}: this Dataset has a transform, which is code and cannot be stored as data: {cure}")
    sink = pa.BufferOutputStream()
    if columns.is_table(dataset):
        pq.write_table(columns.table(dataset), sink)
        return ".parquet", sink.getvalue().to_pybytes()
    shown = {*dataset.format["columns"], *columns.single(dataset)}
    kept = dataset.select_columns([name for name in dataset.column_names if name in shown])
    table = kept.with_format("arrow")[:].replace_schema_metadata(kept.features.arrow_schema.metadata)
    table = embed_table_storage(table).combine_chunks()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return ".arrow", sink.getvalue().to_pybytes()


def read(path: Path) -> Any:
    try:
        from datasets import Dataset
    except ImportError:
        raise InputError(f"{path} is read by Hugging Face's library: pip install datasets") from None
    try:
        return Dataset.from_file(str(path), in_memory=True)
    except (pa.ArrowException, OSError) as error:
        problem = f"is cut off, or was not saved by Hugging Face's datasets ({error})"
        raise InputError(f"{path} {problem}: save it again, or save a table as .parquet") from None
