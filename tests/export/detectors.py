"""What mmdetection3d's converter, BEVFormer and the devkit's scoring need of a dataset, through the devkit alone."""

import json
from pathlib import Path

import numpy as np
from nuscenes import NuScenes
from nuscenes.can_bus.can_bus_api import NuScenesCanBus
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.utils.splits import mini_train, mini_val
from PIL import Image
from pyquaternion import Quaternion

CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")


def check_for_detectors(root, sweep_gap):
    devkit = NuScenes("v1.0-mini", str(root), verbose=False)
    for scene in devkit.scene:
        assert scene["name"] in mini_train + mini_val
        assert NuScenesCanBus(str(root)).get_messages(scene["name"], "pose")
    for sample in devkit.sample:
        sweep = devkit.get("sample_data", sample["data"]["LIDAR_TOP"])
        mounting = devkit.get("calibrated_sensor", sweep["calibrated_sensor_token"])
        assert sample["timestamp"] == sweep["timestamp"] and np.linalg.norm(mounting["translation"]) < 3
        assert Quaternion(mounting["rotation"]).rotate([0, 1, 0])[0] > 0.99
        assert Path(root, sweep["filename"]).stat().st_size % 20 == 0
        for name in CAMERAS:
            image = devkit.get("sample_data", sample["data"][name])
            assert Path(image["filename"]).parent == Path("samples", name)
            assert Image.open(root / image["filename"]).size == (image["width"], image["height"])
    for row in devkit.sample_data:
        if row["channel"] == "LIDAR_TOP" and row["next"]:
            following = devkit.get("sample_data", row["next"])
            assert 0 < following["timestamp"] - row["timestamp"] < 1e6 * sweep_gap
            assert row["is_key_frame"] or row["sample_token"] == following["sample_token"]
    assert all(devkit.get("visibility", row["visibility_token"]) for row in devkit.sample_annotation)
    return devkit


def car_ap(devkit, scratch):
    """Of the true boxes, on the val split."""
    results = {}
    for sample in devkit.sample:
        if devkit.get("scene", sample["scene_token"])["name"] in mini_val:
            boxes = [devkit.get("sample_annotation", token) for token in sample["anns"]]
            results[sample["token"]] = [
                {name: box[name] for name in ("sample_token", "translation", "size", "rotation")}
                | {"velocity": [0, 0], "detection_name": "car", "detection_score": 1.0, "attribute_name": ""}
                for box in boxes
                if box["category_name"] == "vehicle.car" and box["num_lidar_pts"]
            ]
    (scratch / "results.json").write_text(json.dumps({"meta": {}, "results": results}))
    config = config_factory("detection_cvpr_2019")
    scoring = DetectionEval(devkit, config, str(scratch / "results.json"), "mini_val", str(scratch), verbose=False)
    return scoring.evaluate()[0].mean_dist_aps["car"]
