"""Appends each NUMBER to a Delta Lake table in a commit of its own, and prints all of its rows.

delta_table.py DIRECTORY [NUMBER...]
"""

import sys

import arro3.core as arrow
import deltalake


def main(directory: str, *numbers: str) -> None:
    for number in numbers:
        row = arrow.Table.from_pydict({"n": arrow.Array([int(number)], arrow.DataType.int64())})
        deltalake.write_deltalake(directory, row, mode="append")
    query = deltalake.QueryBuilder().register("numbers", deltalake.DeltaTable(directory))
    print(*query.execute("SELECT n FROM numbers ORDER BY n").read_all()["n"].to_pylist())


if __name__ == "__main__":
    main(*sys.argv[1:])
