// A rigid motion, from the keyframes of formats/page_content.py. The twin of reconstruction/drive/track.py.

const TIME_ROUNDING = 1e-5; // Seconds.

function covers(track, time) {
  return track[0][0] - TIME_ROUNDING <= time && time <= track.at(-1)[0] + TIME_ROUNDING;
}

// Positions and quaternions are interpolated linearly. Outside the track, an end holds.
function placeOnTrack(object, track, time) {
  const next = track.findIndex(([keyTime]) => keyTime > time);
  const [before, after] = next < 0 ? [track.at(-1), track.at(-1)] : [track[Math.max(next - 1, 0)], track[next]];
  const share = before === after ? 0 : (time - before[0]) / (after[0] - before[0]);
  const key = before.map((value, column) => value + share * (after[column] - value));
  object.position.fromArray(key, 1);
  object.quaternion.fromArray(key, 4).normalize();
  object.updateMatrix();
  return object;
}
