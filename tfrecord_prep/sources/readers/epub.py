"""The chapters of an EPUB, in the order in which the book is read."""

import posixpath
import zipfile
from urllib.parse import unquote
from xml.etree.ElementTree import ParseError

from tfrecord_prep.base.errors import UserError
from tfrecord_prep.sources.ranges import MAX_RECORD_BYTES
from tfrecord_prep.sources.readers.office import parse_xml

CONTAINER, ENCRYPTION = "META-INF/container.xml", "META-INF/encryption.xml"


def chapters(archive: zipfile.ZipFile, path: str) -> tuple[list[str], set[str]]:
    """Return the names of the spine's files, and those of the files that are encrypted."""

    def listed(name: str, tag: str) -> list[dict[str, str]]:
        with archive.open(name) as member:
            return [found.attrib for found in parse_xml(member.read(MAX_RECORD_BYTES)).iter(tag)]

    try:
        package = listed(CONTAINER, "rootfile")[0]["full-path"]
        items = {item["id"]: item for item in listed(package, "item")}
        spine = [items[entry["idref"]] for entry in listed(package, "itemref")]
        folder = posixpath.dirname(package)
        names = [
            posixpath.normpath(posixpath.join(folder, unquote(item["href"])))
            for item in spine
            if "ml" in item.get("media-type", "html")  # Not a picture.
        ]
        for name in names:
            archive.getinfo(name)
        locked = listed(ENCRYPTION, "CipherReference") if ENCRYPTION in archive.namelist() else []
    except (LookupError, ParseError):
        raise UserError(
            f"{path}: the book's list of chapters is damaged, or names a file that is missing. "
            "Copy it again, or unpack it and give the folder."
        ) from None
    return list(dict.fromkeys(names)), {unquote(entry.get("URI", "")) for entry in locked}
