"""The codes of the findings about traces."""

from enum import StrEnum


class TraceCode(StrEnum):
    # What costs time.
    SLOW_DATA_LOADER = "slow_data_loader"
    LATE_RANK = "late_rank"
    SLIGHTLY_LATE_RANK = "slightly_late_rank"
    HOST_WORK = "host_work"
    HOST_SYNCHRONISATION = "host_synchronisation"
    LAUNCH_BOUND = "launch_bound"
    SLOW_COLLECTIVES = "slow_collectives"
    EXPOSED_COMMUNICATION = "exposed_communication"
    EXPOSED_COPIES = "exposed_copies"
    FLOAT32_PRODUCTS = "float32_products"
    UNALIGNED_MATMULS = "unaligned_matmuls"
    OPS_BELOW_PEAK = "ops_below_peak"
    UNFUSED_KERNELS = "unfused_kernels"
    # Where the time goes.
    STEP_BREAKDOWN = "step_breakdown"
    KERNEL_FAMILIES = "kernel_families"
    STEP_UTILISATION = "step_utilisation"
    NO_LATE_RANK = "no_late_rank"
    # What the traces lack.
    TRACE_WITHOUT_RANK = "trace_without_rank"
    RANKS_WITHOUT_TRACE = "ranks_without_trace"
    LINKED_KERNEL_TIME = "linked_kernel_time"
    OPS_WITHOUT_SHAPES = "ops_without_shapes"
    KERNELS_IN_GRAPH_REPLAYS = "kernels_in_graph_replays"
    KERNELS_WITHOUT_OP = "kernels_without_op"
    KERNELS_BEFORE_RECORDING = "kernels_before_recording"
    COLLECTIVES_WITHOUT_SIZE = "collectives_without_size"
    ASSUMED_PROCESS_GROUP = "assumed_process_group"
    UNEXPLAINED_IDLE = "unexplained_idle"
    UNKNOWN_PEAKS = "unknown_peaks"
    OTHER_GPU = "other_gpu"
