"""Reads Parquet into named columns of text, so that it follows the rules of any other table."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foresail.pipeline.ingest.source import ForeignError

# Parquet packs so well that its size in bytes limits nothing.
MAX_CELLS = 20_000_000


def read_parquet(content: bytes) -> tuple[pd.DataFrame, set[str]]:
    """The table, and the names of the columns that held numbers."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise ForeignError(f"The file holds over {MAX_CELLS:,} cells. Split it.")
        flat = [field.name for field in file.schema_arrow if _is_flat(field.type)]
        table = file.read(flat).to_pandas(ignore_metadata=True)
    except (pa.ArrowException, OSError, ValueError):
        raise ForeignError("The file is not a whole Parquet file.") from None
    # Row numbers that pandas saved are no series, but an index of times is the time.
    table = table.drop(columns=table.select_dtypes("integer").filter(like="__index_level_").columns)
    table.index = pd.RangeIndex(1, len(table) + 1, name="Row")
    texts = set(table.select_dtypes("str"))
    return table.astype("str").fillna(""), set(table) - texts


def _is_flat(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind))
