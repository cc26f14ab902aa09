"""Firmware projects that their owners keep."""

from tvmicro.projects.generate import write_project
from tvmicro.projects.manifest import Kind
from tvmicro.projects.project import Project, open_project

__all__ = ["Kind", "Project", "open_project", "write_project"]
