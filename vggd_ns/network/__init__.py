"""The network. `model.py` assembles the parts; docs/method.md describes them."""

from vggd_ns.network.backbones.base import Backbone
from vggd_ns.network.model import NetworkConfig, Vggd

__all__ = ["Backbone", "NetworkConfig", "Vggd"]
