"""A command's output."""

import codecs
from dataclasses import dataclass
from typing import Literal

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Chunk:
    """A piece of a command's output."""

    stream: Stream
    data: bytes
    text: str
    """The data as UTF-8. A character that is split comes with the chunk that completes it."""


class Reader:
    """Keeps the place in one stream of output."""

    def __init__(self, stream: Stream, offset: int = 0) -> None:
        self.offset = offset
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, data: bytes) -> Chunk:
        self.offset += len(data)
        return Chunk(self._stream, data, self._decoder.decode(data))
