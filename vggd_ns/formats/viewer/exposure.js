// The recorded cameras' exposures, interpolated to any view. The twin of geometry/exposure.py.

const ZOOM_WEIGHT = 0.2;
const POSITION_WEIGHT = 0.02;

// `focal` is in image widths.
function viewCoordinates(direction, position, focal) {
  return [...direction, ...position.map((part) => POSITION_WEIGHT * part), ZOOM_WEIGHT * Math.log(focal)];
}

// Inverse distance weighting of the log gains, with a power of 4.
function interpolatedGain(viewpoints, coordinates) {
  const weights = viewpoints.map(({ camera_to_world: pose, focal, size }) => {
    const column = (number) => [0, 1, 2].map((row) => pose[row][number]);
    const recorded = viewCoordinates(column(2), column(3), focal[0] / size[1]);
    const distance = Math.hypot(...recorded.map((part, axis) => part - coordinates[axis]));
    return (distance ** 2 + 1e-6) ** -2;
  });
  const total = weights.reduce((sum, weight) => sum + weight);
  return [0, 1, 2].map((channel) =>
    viewpoints.reduce((product, { gain }, number) => product * gain[channel] ** (weights[number] / total), 1),
  );
}
