"""The small YAML files that users write. JSON is read too."""

from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic

T = TypeVar("T")


class Document(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """YAML would keep only the last of a repeated key, and so lose an edit."""
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} is given twice")
        return super().construct_mapping(node, deep)


def read_document(path: str | Path, kind: type[T], example: str) -> T:
    try:
        content = yaml.load(Path(path).read_bytes(), _Loader)
        return msgspec.convert(content, kind, strict=False)  # Not strict, since YAML 1.1 reads 1e-3 as text.
    except OSError as error:
        raise VggdError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise VggdError(f"{path}: {' '.join(str(error).split())}. A valid file is:\n{example}") from None


def write_document(path: str | Path, document: Document) -> None:
    """As JSON if the name ends so."""
    with atomic(Path(path)) as temporary:
        if temporary.suffix.lower() == ".json":
            temporary.write_bytes(msgspec.json.format(msgspec.json.encode(document)))
        else:
            text = yaml.safe_dump(msgspec.to_builtins(document), sort_keys=False, default_flow_style=None)
            temporary.write_text(text, encoding="utf-8")
