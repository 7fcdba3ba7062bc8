"""Analysis while the shots arrive."""

from felsight.live.running import RunningAnalysis

__all__ = ["RunningAnalysis"]
