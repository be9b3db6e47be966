"""The network. `model.py` assembles the parts; docs/method.md describes them."""

from vggd_ns.network.backbones.base import Backbone
from vggd_ns.network.heads.base import Head
from vggd_ns.network.model import NetworkConfig, Vggd
from vggd_ns.network.neck import Neck

__all__ = ["Backbone", "Head", "Neck", "NetworkConfig", "Vggd"]
