# The smallest run across two nodes of a Slurm cluster. It needs no GPU and no nccl-tests.
sweeps:
  links:
    backend: gloo # Remove this line to use NCCL, with a GPU for each rank.
    launcher: srun
    world_sizes: [2]
    ranks_per_node: 1
    sizes: {min: 1K, max: 4M, factor: 16}
    replicates: 1
    exclusive: false # Real measurements should have whole nodes.
