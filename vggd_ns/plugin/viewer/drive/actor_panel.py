"""The controls of the selected actor."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from vggd_ns.plugin.viewer.drive.editor import Offset
from vggd_ns.plugin.viewer.drive.state import DriveState
from vggd_ns.plugin.viewer.messages import Message

NONE = "(none)"


def _skip_stale_echoes(handle: Any) -> None:
    """After the callbacks, viser echoes an entry to the other browsers. That drops any unsent correction of ours."""
    echo = handle._impl.sync_cb

    def echo_if_current(client: int, updates: dict[str, Any]) -> None:
        if updates.get("value", handle.value) == handle.value:
            echo(client, updates)

    handle._impl.sync_cb = echo_if_current


class ActorPanel:
    def __init__(self, gui: Any, state: DriveState, editing: Callable[[], AbstractContextManager], order: int) -> None:
        """Controls act within `editing`, which calls `refresh` at its end."""
        self._state = state
        self._editing = editing
        self._labels = {track: f"{actor.category}: {track}" for track, actor in state.editor.actors.items()}
        self._tracks = {label: track for track, label in self._labels.items()}
        options, hint = [NONE, *sorted(self._tracks)], "Or click one in the scene"
        self._actor: Any = gui.add_dropdown("Actor", options, disabled=not self._tracks, hint=hint, order=order)
        self._hide = gui.add_checkbox("Hide", False, order=order)
        self._numbers = [
            gui.add_number("Ahead", 0.0, step=0.25, hint="Metres along its track", order=order),
            gui.add_number("Left", 0.0, step=0.25, hint="Metres beside its track", order=order),
            gui.add_number("Turn", 0.0, step=0.25, hint="Degrees to the left", order=order),
        ]
        self._entered: tuple[str, Offset] | None = None
        """What the numbers last stood for. While it holds they are left alone, since one may be half typed."""
        self._restore = gui.add_button("Restore", hint="Undo this actor's edits", order=order)
        self._summary = Message(gui, order + 0.5)

        self._listen(self._actor, self._select)
        self._listen(self._hide, self._set_hidden)
        for handle in self._numbers:
            self._listen(handle, self._set_offset)
        self._restore.on_click(self._on_restore)

    def refresh(self) -> None:
        editor, track = self._state.editor, self._state.selected
        for handle in (self._hide, *self._numbers, self._restore):
            handle.visible = track is not None
        self._actor.value = NONE if track is None else self._labels[track]
        self._hide.value = track in editor.hidden
        if track is not None and self._entered != (track, editor.offset(track)):
            self._entered = (track, editor.offset(track))
            for handle, value in zip(self._numbers, editor.offset(track)):
                handle.value = value
            self._numbers[2].disabled = not editor.can_turn(track)
        edits = editor.edits()
        self._summary.say(f"Edits: {len(edits.remove)} hidden, {len(edits.place)} moved")

    def _listen(self, handle: Any, action: Callable[[Any], None]) -> None:
        def on_update(event: Any) -> None:
            """viser also calls it when we set a value ourselves, with no client. A refresh may do so while it waits."""
            if event.client_id is not None:
                value = handle.value
                with self._editing():
                    action(value)

        handle.on_update(on_update)
        _skip_stale_echoes(handle)

    def _select(self, label: str) -> None:
        self._state.selected = self._tracks.get(label)

    def _set_hidden(self, is_hidden: bool) -> None:
        editor, track = self._state.editor, self._state.selected
        if track is not None:
            (editor.hidden.add if is_hidden else editor.hidden.discard)(track)

    def _set_offset(self, _: float) -> None:
        if self._state.selected is not None:
            self._entered = (self._state.selected, Offset(*(handle.value for handle in self._numbers)))
            self._state.editor.shift(*self._entered)

    def _on_restore(self, _: Any) -> None:
        with self._editing():
            self._set_hidden(False)
            if self._state.selected is not None:
                self._state.editor.shift(self._state.selected, Offset())
