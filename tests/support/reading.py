"""Files to documents, with no job around the readers."""

from tfrecord_prep.base.in_memory import FilePaths
from tfrecord_prep.job.units import plan_units
from tfrecord_prep.settings import CorpusSettings
from tfrecord_prep.sources.discovery import find_corpus
from tfrecord_prep.sources.documents import read_documents
from tfrecord_prep.sources.ranges import ReadStats


def read(path, unit_bytes=1 << 20, stats=None, **settings):
    settings = CorpusSettings(input=FilePaths([str(path)]), **settings)
    units = plan_units(find_corpus(settings, "/nowhere"), settings, unit_bytes)
    ranges = [file_range for unit in units for file_range in unit]
    return [
        text
        for file_range in ranges
        for text in read_documents(file_range, settings, stats or ReadStats())
    ]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
