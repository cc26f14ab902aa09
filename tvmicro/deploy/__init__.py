"""A model on a board: run, check and profile it."""

from tvmicro.deploy.check import CheckReport
from tvmicro.deploy.firmware import ModelFirmware, build_model, within_board
from tvmicro.deploy.profile import Profile
from tvmicro.deploy.session import ModelSession, open_model

__all__ = ["CheckReport", "ModelFirmware", "ModelSession", "Profile", "build_model", "open_model", "within_board"]
