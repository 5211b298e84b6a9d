"""parquet_column.py write FILE ROWS_PER_GROUP | read FILE

Writes a table of ten columns, or reads one of them and prints the bytes that pyarrow asked for.
"""

import io
import random
import sys

import pyarrow
import pyarrow.parquet

_ROWS = 1_500_000


class CountingFile(io.FileIO):
    asked = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.asked += len(data)
        return data


def column(number: int) -> pyarrow.Array:
    data = pyarrow.py_buffer(random.Random(number).randbytes(8 * _ROWS))
    return pyarrow.Array.from_buffers(pyarrow.int64(), _ROWS, [None, data])


if sys.argv[1] == "write":
    table = pyarrow.table({f"c{number}": column(number) for number in range(10)})
    pyarrow.parquet.write_table(table, sys.argv[2], row_group_size=int(sys.argv[3]))
else:
    with CountingFile(sys.argv[2]) as file:
        if (
            not pyarrow.parquet.read_table(file, columns=["c4"])["c4"]
            .combine_chunks()
            .equals(column(4))
        ):
            sys.exit("the column is wrong")
        print(file.asked)
