"""How large a bucket of merged collectives should be on a measured link."""

from collections.abc import Callable

# Not tuned. At this share, larger buckets save at most 5% of the communication, while each
# doubling halves what can be hidden behind compute.
LATENCY_SHARE = 0.05
MAX_BUCKET_BYTES = 1 << 29  # About PyTorch's own ceiling of 500 MB.
_SIZES = [round(2 ** (step / 4)) for step in range(40, 4 * 29)]  # From 1 KiB, 19% apart.


def bucket_bytes(time_us: Callable[[int], float]) -> int:
    """The smallest size on a collective's curve at which latency is a small share of the time."""
    latency_us = time_us(0)
    for size_bytes in _SIZES:
        # Rounded, since the last bit of a time can differ between two ranks' processors.
        if round(latency_us / time_us(size_bytes), 6) <= LATENCY_SHARE:
            return size_bytes
    return MAX_BUCKET_BYTES
