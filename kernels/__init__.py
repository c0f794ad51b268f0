"""Bulk work on a device: multi-scalar multiplication, batch addition and transforms."""

from ..runtime.cache import guard_package
from . import kit
from .batch_addition import batch_add
from .config import MsmConfig
from .pieces import Piece
from .pippenger import msm, msm_memory
from .split import split_msm
from .transforms import ntt

__all__ = ["MsmConfig", "Piece", "batch_add", "kit", "msm", "msm_memory", "ntt", "split_msm"]

guard_package(__name__)
