from typing import Literal, Self

FailureKind = Literal["task", "config", "unavailable", "denied", "plugin"]


class Failure(Exception):
    """Why a call gave no answer; `kind` says whose fault it was. A bad reply is never a failure: score it low.

    Any other exception becomes a failure of kind "plugin", with its traceback.
    """

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return str(self.message)

    @classmethod
    def task(cls, message: str) -> Self:
        """The dataset's row is broken."""
        return cls("task", message)

    @classmethod
    def config(cls, message: str) -> Self:
        """The plugin's settings are wrong."""
        return cls("config", message)

    @classmethod
    def unavailable(cls, message: str) -> Self:
        """Something that the plugin depends on is down."""
        return cls("unavailable", message)

    @classmethod
    def plugin(cls, message: str) -> Self:
        """The plugin itself went wrong."""
        return cls("plugin", message)
