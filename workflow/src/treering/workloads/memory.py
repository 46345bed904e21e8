"""The peak memory of a rank whose step has several microbatches."""

from treering.graphs.format import MemoryPart, StepMemory


def peak_with_microbatches(
    memory: StepMemory, microbatches: int, held_microbatches: int
) -> dict[MemoryPart, int]:
    """What a rank holds at its peak. A pipeline stage holds several microbatches' activations."""
    model_peak = dict.fromkeys(MemoryPart, 0) | memory.model_peak
    model_peak[MemoryPart.ACTIVATIONS] += (held_microbatches - 1) * memory.saved_activations
    if microbatches > 1:  # The gradients of the earlier ones are there throughout.
        model_peak[MemoryPart.GRADIENTS] = memory.gradients
    optimizer_peak = dict.fromkeys(MemoryPart, 0) | memory.optimizer_peak
    return max(model_peak, optimizer_peak, key=lambda parts: sum(parts.values()))
