"""What an accelerator is: its resource names, and the ways in which one card is divided."""

import re
from collections.abc import Mapping
from typing import Final, Literal, NamedTuple


class Accelerator(NamedTuple):
    """An extended resource that a device plugin offers."""

    resource: str
    vendor: str
    # What one unit is. The resource of a `partition` is a prefix, which its profile follows.
    unit: Literal["card", "time_slice", "partition"] = "card"
    # Whether the GPU scan knows its vendor's exporter.
    is_measured: bool = True
    # False where too little is known of its gauges for high confidence, or for a command.
    is_proven: bool = True
    # Whether allocation counts its units as GPUs.
    is_allocated: bool = False
    # The DRA driver that hands out the same devices, and the device class that asks for them.
    driver: str | None = None
    device_class: str | None = None


ACCELERATORS: Final = (
    Accelerator("nvidia.com/gpu", "nvidia", is_allocated=True, driver="gpu.nvidia.com"),
    Accelerator("nvidia.com/gpu.shared", "nvidia", "time_slice"),
    Accelerator("nvidia.com/mig-", "nvidia", "partition", device_class="mig.nvidia.com"),
    Accelerator("amd.com/gpu", "amd", is_proven=False, is_allocated=True, driver="gpu.amd.com"),
    Accelerator("gpu.intel.com/i915", "intel", is_measured=False, driver="gpu.intel.com"),
    Accelerator("gpu.intel.com/xe", "intel", is_measured=False, driver="gpu.intel.com"),
    Accelerator("habana.ai/gaudi", "intel", is_measured=False),
)
ALLOCATED_RESOURCES: Final = tuple(each.resource for each in ACCELERATORS if each.is_allocated)
UNPROVEN: Final = tuple(each for each in ACCELERATORS if not each.is_proven)
# Other drivers hand out network cards, and NVIDIA's compute-domain driver hands out channels.
DRA_DRIVERS: Final = frozenset(each.driver for each in ACCELERATORS if each.driver)
DRA_CLASSES: Final = DRA_DRIVERS | {each.device_class for each in ACCELERATORS if each.device_class}

COUNT_LABEL: Final = "nvidia.com/gpu.count"
_PRODUCT_LABEL: Final = "nvidia.com/gpu.product"
_GKE_PARTITION_LABEL: Final = "cloud.google.com/gke-gpu-partition-size"
# In order of preference.
MODEL_LABELS: Final = (
    _PRODUCT_LABEL,
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "amd.com/gpu.product-name",
)
_REPLICAS: Final = re.compile(r"nvidia\.com/.*\.replicas|.*/gke-max-shared-clients-per-gpu")
_STRATEGY: Final = re.compile(r".*/(gke-)?gpu[.-]sharing-strategy")
_PROFILE: Final = re.compile(r"(?:(\d)c\.?)?([1-7])g\.?\d+gb", re.IGNORECASE)


def accelerator_of(resource: str) -> Accelerator | None:
    for each in ACCELERATORS:
        if (
            resource.startswith(each.resource)
            if each.unit == "partition"
            else resource == each.resource
        ):
            return each
    return None


def is_hardware_label(key: str) -> bool:
    """Whether a node's label says how many cards it has, or how they are divided."""
    named = (COUNT_LABEL, _PRODUCT_LABEL, _GKE_PARTITION_LABEL)
    return key in named or bool(_REPLICAS.fullmatch(key) or _STRATEGY.fullmatch(key))


def labelled_cards(labels: Mapping[str, str]) -> int | None:
    return _count(labels.get(COUNT_LABEL))


def labelled_profile(labels: Mapping[str, str]) -> str | None:
    """The MIG profile of a node that offers its instances as whole GPUs."""
    return mig_profile(f"{labels.get(_PRODUCT_LABEL, '')} {labels.get(_GKE_PARTITION_LABEL, '')}")


def replicas_per_card(labels: Mapping[str, str]) -> int:
    """How many times a node offers each card."""
    counts = (_count(value) for key, value in labels.items() if _REPLICAS.fullmatch(key))
    return max([1, *filter(None, counts)])


def is_shared_resource(resource: str) -> bool:
    """A card or a MIG instance that the device plugin offers under its time-sliced name."""
    return resource.endswith(".shared")


def is_oversold(labels: Mapping[str, str], capacity: Mapping[str, int]) -> bool:
    """Whether a node offers more whole GPUs than its label counts cards."""
    return 0 < (labelled_cards(labels) or 0) < capacity.get("nvidia.com/gpu", 0)


def is_labelled_shared(labels: Mapping[str, str]) -> bool:
    strategies = {value for key, value in labels.items() if _STRATEGY.fullmatch(key)}
    return replicas_per_card(labels) > 1 or bool(strategies - {"", "none"})


def mig_profile(text: str | None) -> str | None:
    """The profile in a resource's, product's or device's name, such as `3g.40gb`."""
    found = _PROFILE.search(text or "")
    return found[0] if found else None


def card_model(model: str | None) -> str | None:
    """The card's own name, without the MIG profile that a product label may end with."""
    return re.split(r"[-_ ]MIG\b", model or "", flags=re.IGNORECASE)[0] or None


def card_of_dra_device(name: str) -> str:
    """`gpu-0-mig-3g40gb-9-4` is an instance of `gpu-0`."""
    instance = re.match(r"gpu-\d+(?=-mig)", name)
    return instance[0] if instance else name


def card_fraction(profile: str | None, model: str | None) -> float:
    """An instance's share of its card's compute slices. Without a profile, the whole card."""
    found = _PROFILE.search(profile or "")
    if not found:
        return 1.0
    slices = 4 if re.search(r"\bA30\b|RTX.PRO.6000", (model or "").upper()) else 7
    return min(int(found[1] or found[2]) / slices, 1.0)


def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else None
