"""The `cluster` key: what the hardware is, so that results can be judged against it."""

from treering.config.base import Count, Positive, Section


class DataSheet(Section):
    bf16_tflops: Positive | None = None
    """Peak matmul rate without sparsity."""
    fp8_tflops: Positive | None = None
    """The same in fp8."""
    memory_GBs: Positive | None = None
    """Bandwidth of the GPU's memory in GB/s."""
    memory_GB: Positive | None = None
    """Size of the GPU's memory."""
    sms: Count | None = None
    """Streaming multiprocessors, or compute units."""
    nvlink_GBs: Positive | None = None
    """Bandwidth to other GPUs in one direction."""


class ClusterDescription(Section):
    gpu: str | DataSheet
    """A name such as `h100_sxm`, or a data sheet."""
    gpus_per_node: Count | None = None
    """GPUs in one node. Unset, what is usual for the GPU."""
    nics_per_node: Count | None = None
    """Network cards in one node. Unset, one for each GPU."""
    nic_gbps: Positive | None = None
    """The rate of one card in Gbit/s. Unset, what is usual for the GPU."""
    nvlink_domain_nodes: Count | None = None
    """Nodes that NVLink joins, as in an NVL72 rack. Unset, what is usual for the GPU."""
