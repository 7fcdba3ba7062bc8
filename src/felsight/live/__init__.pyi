from .api.following import EndedEarly
from .api.replay import replay
from .api.streaking import streaking
from .api.xpfs import xpfs
from .running import RunningAnalysis

__all__ = ["EndedEarly", "RunningAnalysis", "replay", "streaking", "xpfs"]
