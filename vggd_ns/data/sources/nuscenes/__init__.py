"""nuScenes' layout."""
