// The scene's layers as Spark's meshes: each stretch's street and sky, and the actors.

class Layers {
  static async open({ ExtSplats, Scene, SplatMesh }, descriptions, files) {
    const layers = descriptions.map(async (description, number) => {
      const extSplats = new ExtSplats({ fileBytes: files[number], fileType: "spz" });
      await extSplats.initialized;
      const mesh = new SplatMesh({ extSplats });
      mesh.position.fromArray(description.centre);
      mesh.quaternion.set(1, 0, 0, 0); // SPZ's axes are half a turn about x from the scene's.
      await mesh.initialized;
      return { ...description, mesh, group: new Scene().add(mesh) };
    });
    return Object.assign(new Layers(), { layers: await Promise.all(layers) });
  }

  get groups() {
    return this.layers.map(({ group }) => group);
  }

  // For the view's time, place and exposure.
  follow(view) {
    const { gain } = view.calibration;
    for (const { group, mesh, brightness, stretch, isSky, track } of this.layers) {
      group.visible = (stretch ?? view.stretch) === view.stretch && (!track || covers(track, view.time));
      if (!group.visible) continue;
      if (isSky) group.position.copy(view.camera.position);
      if (track) placeOnTrack(group, track, view.time);
      group.updateMatrixWorld();
      mesh.recolor.fromArray(gain).multiplyScalar(brightness);
    }
  }
}
