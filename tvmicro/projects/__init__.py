"""Firmware projects that their owners keep. See docs/projects.md."""

from tvmicro.projects.generate import write_project
from tvmicro.projects.project import Project, open_project

__all__ = ["Project", "open_project", "write_project"]
