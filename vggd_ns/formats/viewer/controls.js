// Pointers, the wheel and the keyboard. Each calls `onChange` after it has changed the view.

const SPEED = 3; // Metres a second.
const SHIFT_FACTOR = 4;
const LONGEST_STEP = 0.25; // Seconds. After a stall, the camera does not leap.
const SLIDE = 4; // Metres for a drag across the window's shorter side.

// Right, up and forward, by the key's place on the keyboard and not by its letter.
const KEYS = {
  KeyW: [0, 0, 1], KeyS: [0, 0, -1], KeyA: [-1, 0, 0], KeyD: [1, 0, 0], KeyE: [0, 1, 0], KeyQ: [0, -1, 0],
  ArrowUp: [0, 0, 1], ArrowDown: [0, 0, -1], ArrowLeft: [-1, 0, 0], ArrowRight: [1, 0, 0],
};

function listenToPointers(element, view, onChange) {
  const pointers = new Map();
  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  element.onpointerup = element.onpointercancel = (event) => pointers.delete(event.pointerId);
  element.oncontextmenu = (event) => event.preventDefault();
  element.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const [right, down] = [event.clientX - before.clientX, event.clientY - before.clientY];
    if (!right && !down) return;
    const metres = SLIDE / Math.min(innerWidth, innerHeight) / pointers.size;
    if (pointers.size === 2) {
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      const gap = (pointer) => Math.max(Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY), 1);
      view.zoomBy(gap(event) / gap(before));
      view.move(-metres * right, 0, metres * down);
    } else if (pointers.size > 2 || event.buttons > 1 || event.shiftKey) {
      view.move(-metres * right, metres * down, 0);
    } else {
      view.turn(right, down);
    }
    onChange();
  };
  element.onwheel = (event) => {
    event.preventDefault();
    const step = (pixels) => Math.min(Math.max(-event.deltaY / pixels, -0.3), 0.3);
    if (event.ctrlKey) view.zoomBy(Math.exp(step(100))); // A touchpad's pinch arrives as this.
    else view.move(0, 0, step(300));
    onChange();
  };
}

// Held keys combine, and move the camera by the time for which they are held.
function listenToKeys(view, onChange) {
  const held = new Set();
  let speed = SPEED;
  let movedAt = 0;
  let frame;

  function advance() {
    const now = performance.now();
    const seconds = Math.min((now - movedAt) / 1000, LONGEST_STEP);
    movedAt = now;
    const sum = [0, 1, 2].map((axis) => Math.sign([...held].reduce((total, code) => total + KEYS[code][axis], 0)));
    const length = Math.hypot(...sum);
    if (!length || !seconds) return;
    view.move(...sum.map((part) => (part / length) * speed * seconds));
    onChange();
  }
  function everyFrame() {
    advance();
    if (held.size) frame = requestAnimationFrame(everyFrame);
  }
  function onKey(event) {
    advance();
    speed = event.shiftKey ? SHIFT_FACTOR * SPEED : SPEED;
    if (event.ctrlKey || event.metaKey || event.altKey) held.clear(); // A shortcut, whose keyup may never come.
    else if (event.type === "keyup") held.delete(event.code);
    else if (event.target.type === "range" && event.code.startsWith("Arrow")) return; // They move the slider.
    else if (event.code in KEYS) {
      event.preventDefault();
      held.add(event.code);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(everyFrame);
    }
  }
  addEventListener("keydown", onKey);
  addEventListener("keyup", onKey);
  addEventListener("blur", () => held.clear());
}
