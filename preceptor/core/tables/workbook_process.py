"""A script that opens a workbook within a memory limit, and writes its sheets as a pickle.

Calamine holds a sheet as a full rectangle, and aborts its process when that does not fit in memory.
Running it in a child process lets the caller survive that, and report it.
"""

import pickle
import resource
import sys
from contextlib import suppress

from python_calamine import CalamineError, CalamineWorkbook, CellError


def main(path: str, limit: int, only: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the system has a lower limit, or takes none
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    merged = not path.lower().endswith(".ods")
    sheets: dict[str, tuple[list, list]] = {}
    with CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            sheets[name] = ([], [])
            if only in ("", name):
                sheet = book.get_sheet_by_name(name, load_merged_cells=merged)
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
                sheets[name] = (rows, sheet.merged_cell_ranges if merged else [])
    pickler = pickle.Pickler(sys.stdout.buffer)
    pickler.dispatch_table = {CellError: lambda error: (str, (error.value,))}
    pickler.fast = True
    pickler.dump(sheets)


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except (CalamineError, OSError) as error:
        sys.exit(str(error))
