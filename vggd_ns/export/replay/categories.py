"""nuScenes' category for those of KITTI, PandaSet, Argoverse 2, Waymo and TIER IV, and for plain words."""

import re

from nuscenes.utils.color_map import get_colormap

_SYNONYMS = {
    "vehicle.car": ("car", "van", "minivan", "suv", "sedan", "taxi", "vehicle", "regular vehicle", "type vehicle"),
    "vehicle.truck": (
        *("truck", "lorry", "pickup", "pickup truck", "medium sized truck", "semi truck"),
        *("box truck", "truck cab", "large vehicle"),
    ),
    "vehicle.bus.rigid": ("bus", "school bus"),
    "vehicle.bus.bendy": ("articulated bus",),
    "vehicle.trailer": ("trailer", "vehicular trailer", "towed object"),
    "vehicle.construction": ("construction vehicle", "other vehicle construction vehicle"),
    "vehicle.motorcycle": ("motorcycle", "motorbike", "motorized scooter"),
    "vehicle.bicycle": ("bicycle", "bike", "cyclist", "type cyclist"),
    "vehicle.emergency.ambulance": ("ambulance",),
    "vehicle.emergency.police": ("police car",),
    "human.pedestrian.adult": (
        *("pedestrian", "person", "adult", "person sitting", "pedestrian with object"),
        *("type pedestrian", "official signaler"),
    ),
    "human.pedestrian.child": ("child",),
    "human.pedestrian.construction_worker": ("construction worker",),
    "human.pedestrian.police_officer": ("police officer",),
    "human.pedestrian.personal_mobility": ("personal mobility", "personal mobility device", "wheeled rider"),
    "human.pedestrian.stroller": ("stroller",),
    "human.pedestrian.wheelchair": ("wheelchair",),
    "movable_object.trafficcone": ("cone", "cones", "traffic cone", "trafficcone", "construction cone"),
    "movable_object.barrier": ("barrier", "road barriers", "temporary construction barriers", "construction barrel"),
    "movable_object.pushable_pullable": ("rolling containers",),
    "animal": ("animal", "dog", "animals bird", "animals other"),
}
_CATEGORIES = {word: category for category, words in _SYNONYMS.items() for word in words}


def nuscenes_category(name: str) -> str | None:
    """Of a dotted name, such as vehicle.bus, the last part counts. Case and punctuation do not."""
    if name in get_colormap():
        return name
    return _CATEGORIES.get(" ".join(re.findall("[a-z]+", name.lower().rpartition(".")[2])))
