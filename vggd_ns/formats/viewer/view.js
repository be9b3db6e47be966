// The user's camera: a pose, a time, and the lens of the viewpoint that was last chosen.

const NEAR = 0.2;
const CLEARANCE = 0.5; // The metres above the ground at which a descent stops.
const ZOOM_RANGE = [0.5, 8];
const MAX_PITCH = 1.5;

class View {
  constructor(library, { viewpoints, stretches, path, up, far }) {
    Object.assign(this, { library, viewpoints, stretches, path, time: 0, wantedTime: 0, isRiding: true, stretch: 0 });
    this.up = new library.Vector3(...up);
    this.camera = new library.PerspectiveCamera(50, 1, NEAR, far);
    this.trueCamera = this.camera.clone();
    this.jump(0);
  }

  // To that camera of the car, wherever the car is.
  jump(number) {
    const { Matrix4 } = this.library;
    this.lens = this.viewpoints[number];
    this.zoom = 1;
    const pose = new Matrix4().set(...this.lens.camera_to_world.flat());
    this.camera.position.setFromMatrixPosition(pose);
    this.camera.quaternion.setFromRotationMatrix(pose.multiply(new Matrix4().makeScale(1, -1, -1))); // From OpenCV's axes.
    this.#carry(0, this.time);
  }

  // Go to `wantedTime`, and find the stretch and the calibration there.
  advance() {
    if (this.isRiding) this.#carry(this.time, this.wantedTime);
    this.time = this.wantedTime;
    const focal = (this.zoom * this.lens.focal[0]) / this.lens.size[1];
    const view = [...this.direction, ...this.camera.position, focal];
    this.stretch = nearestStretch(this.stretches, view, this.time);
    this.calibration = calibrationAt(this.stretches[this.stretch].knots, view);
  }

  // By the car's motion between two times.
  #carry(from, to) {
    if (from === to) return;
    const [before, after] = [from, to].map((time) => placeOnTrack(new this.library.Scene(), this.path, time).matrix);
    this.camera.applyMatrix4(after.multiply(before.invert()));
    this.camera.scale.setScalar(1);
    this.camera.quaternion.normalize();
  }

  // CSS pixels for each of the photo's. At a zoom of 1, the whole photo is in the window.
  get scale() {
    const [height, width] = this.lens.size;
    return this.zoom * Math.min(Math.max(innerWidth, 1) / width, Math.max(innerHeight, 1) / height);
  }

  get direction() {
    return this.camera.getWorldDirection(new this.library.Vector3());
  }

  // By CSS pixels, so that the scene follows the pointer.
  turn(right, down) {
    const [yaw, pitch] = [right, down].map((pixels, axis) => pixels / (this.scale * this.lens.focal[axis]));
    const elevation = Math.PI / 2 - this.direction.angleTo(this.up) + pitch;
    if (Math.abs(elevation) < MAX_PITCH || elevation * pitch < 0) this.camera.rotateX(pitch);
    this.camera.rotateOnWorldAxis(this.up, yaw);
  }

  // By metres. Right and forward are level, wherever the camera looks.
  move(right, above, forward) {
    const { position, quaternion } = this.camera;
    const ahead = this.up.clone().cross(new this.library.Vector3(1, 0, 0).applyQuaternion(quaternion)).normalize();
    const { ground } = this.stretches[this.stretch];
    const lowest = Math.min(CLEARANCE, heightAboveGround(ground, position));
    position.addScaledVector(ahead.clone().cross(this.up), right).addScaledVector(ahead, forward);
    position.addScaledVector(this.up, above);
    position.addScaledVector(this.up, Math.max(lowest - heightAboveGround(ground, position), 0));
  }

  zoomBy(factor) {
    this.zoom = Math.min(Math.max(this.zoom * factor, ZOOM_RANGE[0]), ZOOM_RANGE[1]);
  }

  // `trueCamera` is what draws: the user's camera, corrected for its pose error. The photo's middle lies in the window's.
  updateMatrices() {
    const { trueCamera: camera, scale, lens } = this;
    const [[rx, ry, rz], [tx, ty, tz]] = [this.calibration.rotation, this.calibration.translation];
    camera.copy(this.camera).translateX(tx).translateY(-ty).translateZ(-tz).rotateX(rx).rotateY(-ry).rotateZ(-rz);
    const [width, height] = [innerWidth, innerHeight].map((side) => Math.max(side, 1) / scale);
    const left = (lens.size[1] - width) / 2 - lens.principal_point[0];
    const top = lens.principal_point[1] - (lens.size[0] - height) / 2;
    const [x, y] = lens.focal.map((focal) => NEAR / focal);
    camera.projectionMatrix.makePerspective(x * left, x * (left + width), y * top, y * (top - height), NEAR, camera.far);
    camera.projectionMatrixInverse.copy(camera.projectionMatrix).invert();
    camera.updateMatrixWorld();
  }
}
