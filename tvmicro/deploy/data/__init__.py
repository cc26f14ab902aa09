"""Data as people have it: arrays, tables, images, sounds, and folders of them. docs/data.md describes the forms."""

from tvmicro.deploy.data.dataset import Dataset, Example
from tvmicro.deploy.data.reading import Reading
from tvmicro.deploy.data.sources import open_data

__all__ = ["Dataset", "Example", "Reading", "open_data"]
