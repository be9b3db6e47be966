"""Files that users write: drives.json for whole drives, and transforms.json for one frame or a rig."""
