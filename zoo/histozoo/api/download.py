"""Where a public data set is published, and on what terms."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Download:
    """What `histozoo fetch` gets. Zip, tar and gzip files are unpacked, all into one folder."""

    @dataclass(frozen=True)
    class File:
        url: str
        checksum: str | None
        """As `md5:...` or `sha256:...`. None if none is published, which `fetch` then says."""
        size_bytes: int
        name: str = ""
        """By default the end of the address. Its suffix says how the file is unpacked."""

        def __post_init__(self) -> None:
            object.__setattr__(self, "name", self.name or unquote(urlsplit(self.url).path).split("/")[-1])
            if not re.fullmatch(r"[^./\\:][^/\\:]*", self.name):
                raise TypeError(f"{self.url} needs a plain file name, not {self.name!r}")
            if self.checksum is not None and not re.fullmatch(
                r"(md5|sha1|sha256|sha512):[0-9a-fA-F]{32,}", self.checksum
            ):
                raise TypeError(f"the checksum of {self.name} must be md5:..., sha256:... or None")

    files: Sequence[File]
    _: KW_ONLY
    licence: str
    credit: str
    landmark: str = ""
    """A name or glob at the top of the data, by which a copy is found below up to two other folders."""

    def __post_init__(self) -> None:
        if not 0 < len(self.files) == len({file.name for file in self.files}):
            raise TypeError("a Download needs files, each with a name of its own")
