"""Bulk work on a device: multi-scalar multiplication, batch addition and transforms."""

from ..runtime.cache import guard_package
from .batch_addition import batch_add
from .config import MsmConfig
from .pippenger import msm, msm_memory
from .split import split_msm
from .transforms import ntt

__all__ = ["MsmConfig", "batch_add", "msm", "msm_memory", "ntt", "split_msm"]

guard_package(__name__)
