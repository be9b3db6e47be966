// Reads the height map of formats/ground.py, bilinearly. Beyond its border, the border's height holds.

function heightAboveGround(ground, position) {
  if (!ground) return Infinity;
  const [row, column, height] = ground.to_grid.map(([x, y, z, w]) => x * position.x + y * position.y + z * position.z + w);
  const lerp = (valueAt, index) => {
    const inside = Math.min(Math.max(index, 0), ground.heights.length - 1);
    return valueAt(Math.floor(inside)) * (1 - (inside % 1)) + valueAt(Math.ceil(inside)) * (inside % 1);
  };
  return height - lerp((i) => lerp((j) => ground.heights[i][j], column), row);
}
