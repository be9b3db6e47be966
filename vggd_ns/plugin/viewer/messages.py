"""Text and errors in the panel."""

import re
import traceback
from typing import Any

from vggd_ns.support.errors import VggdError


def as_text(text: str) -> str:
    """Markdown that shows the text as it is, and wraps within a long path. viser would run code in braces."""
    escaped = re.sub(r"[^0-9A-Za-z ]", lambda match: f"&#{ord(match[0])};", text)
    return f'<span style={{{{overflowWrap: "anywhere", fontSize: "0.85em"}}}}>{escaped}</span>'


class Message:
    """A line of the panel that holds the latest text or error, and takes no room without one."""

    def __init__(self, gui: Any, order: float) -> None:
        self._markdown = gui.add_markdown("", visible=False, order=order)

    def say(self, text: str) -> None:
        self._show(as_text(text))

    def report(self, error: Exception) -> None:
        """An error that is no fault of the input is also printed with its traceback, once."""
        is_expected = isinstance(error, VggdError | OSError)
        content = f"**Error:** {as_text(str(error) if is_expected else f'{type(error).__name__}: {error}')}"
        if not is_expected and content != self._markdown.content:
            traceback.print_exception(error)
        self._show(content)

    def clear(self) -> None:
        self._show("")

    def _show(self, content: str) -> None:
        self._markdown.content = content
        self._markdown.visible = bool(content)
