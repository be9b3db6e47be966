// Which stretch a view shows, and its exposure and pose error there.
// The twin of geometry/exposure.py, and of calibration.py and stretch.py in reconstruction/drive.

const ZOOM_WEIGHT = 0.2;
const POSITION_WEIGHT = 0.02;
const TURN_METRES = 5;
const REVISIT_SECONDS = 10;

// A view is a direction, a position, and a focal length in image widths.
function viewCoordinates([dx, dy, dz, x, y, z, focal]) {
  return [dx, dy, dz, POSITION_WEIGHT * x, POSITION_WEIGHT * y, POSITION_WEIGHT * z, ZOOM_WEIGHT * Math.log(focal)];
}

function squaredDistance(first, second) {
  return first.reduce((sum, part, axis) => sum + (part - second[axis]) ** 2, 0);
}

// Inverse distance weighting, with a power of 4. A knot is a view, three log gains and a pose error.
function calibrationAt(knots, view) {
  const coordinates = viewCoordinates(view);
  const weights = knots.map((knot) => (squaredDistance(viewCoordinates(knot), coordinates) + 1e-6) ** -2);
  const total = weights.reduce((sum, weight) => sum + weight);
  const means = (...columns) =>
    columns.map((column) => knots.reduce((sum, knot, number) => sum + weights[number] * knot[column], 0) / total);
  return { gain: means(7, 8, 9).map(Math.exp), rotation: means(10, 11, 12), translation: means(13, 14, 15) };
}

function nearestStretch(stretches, view, time) {
  const inMetres = ([dx, dy, dz, x, y, z]) => [TURN_METRES * dx, TURN_METRES * dy, TURN_METRES * dz, x, y, z];
  const own = inMetres(view);
  const distances = stretches.map(({ views, span: [first, last] }) => {
    const nearest = views.reduce((least, other) => Math.min(least, squaredDistance(inMetres(other), own)), Infinity);
    return Math.sqrt(nearest) + Math.max(first - REVISIT_SECONDS - time, time - last - REVISIT_SECONDS, 0);
  });
  return distances.indexOf(Math.min(...distances));
}
