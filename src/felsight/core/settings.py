"""Read, check and write the settings that users keep in TOML files."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from felsight.core.atomic import whole_or_nothing
from felsight.core.errors import InputError


class Settings(BaseModel):
    """Settings are a frozen set of values that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            faults = "; ".join(self._describe(fault) for fault in error.errors())
            raise InputError(f"{type(self).__name__}: {faults}.") from None

    # Pydantic would otherwise call this for nested settings too, and lose the path to the bad key.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def checked(cls, values: dict[str, Any], origin: str) -> Self:
        """Validate `values`, naming `origin` and each bad key in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(cls._describe(fault) for fault in error.errors())
            raise InputError(f"{origin}: {faults}.") from None

    @classmethod
    def _describe(cls, fault: Any) -> str:
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            keys = [name for name, field in cls.model_fields.items() if not field.exclude]
            close = difflib.get_close_matches(key.lower(), keys, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
            return f"unknown key {key} ({hint})"
        if fault["type"] == "missing":
            return f"{key} is missing"
        reason = fault["msg"].removeprefix("Value error, ")
        return f"{key} = {fault['input']!r}: {reason[0].lower()}{reason[1:]}" if key else reason


class SettingsFile(Settings):
    """These settings have a versioned TOML form."""

    format_version: Literal[1] = 1

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        if not values:
            raise InputError(f"{path} holds no settings.")
        return cls.checked(values, str(path))

    def write_toml(self, path: Path) -> None:
        with whole_or_nothing(path) as scratch:
            scratch.write_text(
                tomli_w.dumps(
                    {"format_version": self.format_version}
                    | self.model_dump(mode="json", exclude_none=True, exclude_unset=True)
                ),
                encoding="utf-8",
            )
