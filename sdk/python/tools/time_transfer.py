"""Usage: time_transfer.py SANDBOX file|folder|output SOURCE COPY

Prints how many milliseconds it takes to copy SOURCE into the sandbox and back to COPY,
or to stream the output of the command SOURCE there.
"""

import sys
from pathlib import Path
from time import perf_counter

from amberbox import Amberbox

INSIDE = "/workspace/sent"


def main(sandbox: str, kind: str, source: str, copy: str) -> None:
    box = Amberbox().sandboxes.get(sandbox)
    start = perf_counter()
    if kind == "file":
        box.files.upload(source, INSIDE)
        box.files.download(INSIDE, copy)
    elif kind == "folder":
        box.files.upload_folder(source, INSIDE)
        box.files.download_folder(INSIDE, copy)
    else:
        with box.spawn(source) as process, Path(copy).open("wb") as file:
            file.writelines(chunk.data for chunk in process)
    print(1000 * (perf_counter() - start))


main(*sys.argv[1:])
