"""What Word's files, workbooks and EPUBs share: most are zip archives of XML."""

import io
import zipfile
from xml.etree import ElementTree

from tfrecord_prep.sources.allowance import ALWAYS_ALLOWED, MOST_EXPANSION
from tfrecord_prep.sources.isolation import NotParsed

LARGEST_UNPACKED = 1 << 30


def parse_xml(content: bytes) -> ElementTree.Element:
    """Tags and attributes lose their namespaces."""
    root = ElementTree.fromstring(content)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.attrib:
            element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    return root


def check_unpacked_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limit = min(max(MOST_EXPANSION * len(content), ALWAYS_ALLOWED), LARGEST_UNPACKED)
        if size > limit:
            raise NotParsed(
                f"it unpacks to over {limit >> 20} MiB, which is the limit for its size"
            )
        if archive.testzip():
            raise zipfile.BadZipFile
