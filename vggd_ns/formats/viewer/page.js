// Shows the scene that formats/page.py packed, with Spark. Positions are relative to the first camera.

const canvas = document.querySelector("canvas");
const status = document.querySelector("[role=status]");
const { count, scales, viewpoints } = JSON.parse(document.getElementById("scene").textContent);
const BLUR = 0.3; // What the scene's own renderer adds to each Gaussian, in squared pixels of the photo.
const KEY_STEPS = { w: [0, 0, -1], s: [0, 0, 1], a: [-1, 0, 0], d: [1, 0, 0], e: [0, 1, 0], q: [0, -1, 0] };
const ARROWS = { arrowup: "w", arrowdown: "s", arrowleft: "a", arrowright: "d" };

async function unzipped(id) {
  const response = await fetch(`data:application/gzip;base64,${document.getElementById(id).textContent}`);
  return new Response(response.body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

function unpack({ ExtSplats, utils }, bytes) {
  const arrays = new ExtSplats().ensureSplats(Math.max(count, 1));
  const levels = new Uint16Array(scales.length);
  const values = new Float64Array(scales.length);
  for (let number = 0; number < count; number++) {
    for (let column = 0; column < scales.length; column++) {
      const low = 2 * column * count + number;
      const folded = bytes[low] | (bytes[low + count] << 8);
      levels[column] += (folded >> 1) ^ -(folded & 1);
      values[column] = scales[column][0] + scales[column][1] * levels[column];
    }
    const range = Math.exp(values[2]);
    const level = range * Math.cos(values[1]);
    const length = Math.hypot(values[6], values[7], values[8], values[9]);
    const green = values[11];
    utils.encodeExtSplat(
      arrays, number,
      level * Math.cos(values[0]), level * Math.sin(values[0]), range * Math.sin(values[1]),
      range * Math.exp(values[3]), range * Math.exp(values[4]), range * Math.exp(values[5]),
      values[7] / length, values[8] / length, values[9] / length, values[6] / length,
      Math.min(values[10], 1), green + values[12], green, green + values[13],
    );
  }
  return new ExtSplats({ extArrays: arrays, numSplats: count });
}

// One pointer turns. Two slide, and go forward as they spread.
function listen(turn, move) {
  const pointers = new Map();
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const right = (event.clientX - before.clientX) / canvas.clientHeight;
    const down = (event.clientY - before.clientY) / canvas.clientHeight;
    const other = [...pointers.values()].find((own) => own !== event);
    const apart = (own) => Math.hypot(own.clientX - other.clientX, own.clientY - other.clientY) / canvas.clientHeight;
    if (other) move(-1.5 * right, 1.5 * down, 6 * (apart(before) - apart(event)));
    else if (event.buttons > 1 || event.shiftKey) move(-3 * right, 3 * down, 0);
    else turn(right, down);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    move(0, 0, Math.max(-0.3, Math.min(0.3, event.deltaY / 300)));
  };
  window.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    const step = KEY_STEPS[ARROWS[key] ?? key];
    if (step && !event.ctrlKey && !event.metaKey) move(...step.map((part) => 0.1 * part));
  };
}

async function show() {
  const source = new Blob([await unzipped("library")], { type: "text/javascript" });
  const library = await import(URL.createObjectURL(source));
  const { Matrix4, PerspectiveCamera, Scene, SparkRenderer, SplatMesh, Vector3, WebGLRenderer } = library;
  const renderer = new WebGLRenderer({ canvas, antialias: false, preserveDrawingBuffer: true });
  const camera = new PerspectiveCamera(50, 1, 0.2, 20000);
  const spark = new SparkRenderer({
    renderer, autoUpdate: false, accumExtSplats: true, enableLod: false,
    sortRadial: false, blurAmount: 0, maxStdDev: 3, maxPixelRadius: 2048,
  });
  const mesh = new SplatMesh({ extSplats: unpack(library, new Uint8Array(await unzipped("splats"))) });
  const scene = new Scene().add(spark, mesh);
  await mesh.initialized;

  const fromOpenCv = new Matrix4().makeScale(1, -1, -1);
  const poses = viewpoints.map((own) => new Matrix4().set(...own.camera_to_world.flat()).multiply(fromOpenCv));
  const centre = new Vector3().setFromMatrixPosition(poses[0]);
  const up = poses.reduce((sum, pose) => sum.add(new Vector3().setFromMatrixColumn(pose, 1)), new Vector3()).normalize();
  let lens = viewpoints[0];

  // The photo's height fills the window.
  function fit() {
    const ratio = Math.min(window.devicePixelRatio, 2);
    const [width, height] = [window.innerWidth, window.innerHeight].map((side) => Math.max(Math.round(ratio * side), 1));
    if (canvas.width !== width || canvas.height !== height) renderer.setSize(width, height, false);
    const zoom = height / lens.size[0];
    const [x, y] = lens.focal.map((focal) => camera.near / focal);
    const left = (lens.size[1] - width / zoom) / 2 - lens.principal_point[0];
    const top = lens.principal_point[1];
    camera.projectionMatrix.makePerspective(
      x * left, x * (left + width / zoom), y * top, y * (top - lens.size[0]), camera.near, camera.far,
    );
    camera.projectionMatrixInverse.copy(camera.projectionMatrix).invert();
    camera.updateMatrixWorld();
    spark.preBlurAmount = BLUR * Math.max(zoom * zoom, 1);
  }

  // While the Gaussians are being sorted for a new pose, they are drawn in their last order.
  let stale = false;
  let sorting = false;
  let waiting = false;
  function draw() {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      fit();
      renderer.render(scene, camera);
      canvas.setAttribute("aria-busy", sorting);
    });
  }
  async function changed() {
    canvas.setAttribute("aria-busy", true);
    stale = true;
    if (sorting) return draw();
    sorting = true;
    while (stale) {
      stale = false;
      fit();
      await spark.update({ scene, camera });
      draw();
    }
    sorting = false;
  }

  const buttons = viewpoints.map((own, number) => {
    const button = document.createElement("button");
    button.textContent = own.name;
    button.onclick = () => jump(number);
    return button;
  });
  function mark(chosen) {
    buttons.forEach((button, number) => button.setAttribute("aria-pressed", number === chosen));
  }
  function jump(number) {
    lens = viewpoints[number];
    camera.position.setFromMatrixPosition(poses[number]).sub(centre);
    camera.quaternion.setFromRotationMatrix(poses[number]);
    mark(number);
    return changed();
  }
  function moved() {
    status.hidden = true;
    mark(null);
    changed();
  }
  function turn(right, down) {
    const angle = lens.size[0] / lens.focal[1];
    const rise = Math.asin(camera.getWorldDirection(new Vector3()).dot(up)) + down * angle;
    if (Math.abs(rise) < 1.5 || rise * down < 0) camera.rotateX(down * angle);
    camera.rotateOnWorldAxis(up, right * angle);
    moved();
  }
  function move(right, above, back) {
    camera.translateX(right).translateY(above).translateZ(back);
    moved();
  }

  await jump(0);
  document.querySelector("nav").append(...buttons);
  listen(turn, move);
  window.onresize = changed;
  const touch = window.matchMedia("(pointer: coarse)").matches;
  status.textContent = touch ? "Drag to look. Two fingers move." : "Drag to look. Scroll or W A S D to move.";
}

show().catch((error) => {
  status.textContent = `The scene cannot be shown: ${error.message ?? error}. It needs a recent browser with WebGL 2.`;
  throw error;
});
