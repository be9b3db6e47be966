"""Choosing a part of the network by its `kind`: a name of ours, or a user's class as module:name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from vggd_ns.support.errors import VggdError, suggest
from vggd_ns.support.imports import import_named, is_import_path

T = TypeVar("T")


@dataclass(frozen=True)
class Kinds(Generic[T]):
    role: str
    """What messages call the part."""
    base: type[T]
    built_in: Mapping[str, type[T]]

    def require_trust(self, kind: str, trust_code: bool) -> None:
        """Refuse a kind that is unknown, or that would run code to which the user has not agreed."""
        if kind in self.built_in:
            return
        if not is_import_path(kind):
            raise VggdError(
                f"There is no {self.role} {kind!r}. {suggest(kind, self.built_in)} Name your own as module:name."
            )
        if not trust_code:
            raise VggdError(
                f"This model's {self.role} is the Python class {kind}, and loading it runs that code. "
                "If you trust the model, pass --trust-code, or trust_code=True."
            )

    def find(self, kind: str, trust_code: bool) -> type[T]:
        self.require_trust(kind, trust_code)
        found = self.built_in.get(kind) or import_named(kind)
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise VggdError(f"{kind} is not a {self.role}. Derive it from vggd_ns.network.{self.base.__name__}.")
        return found
