# What would overlap gain for a small sharded transformer on two ranks of this machine?
sweeps:
  network:
    collectives: [all_gather, reduce_scatter, all_reduce]
    world_sizes: [2]
    sizes: {min: 1K, max: 16M, factor: 4}
    replicates: 1
    cycles: 3
    iterations: 5

estimators:
  network: {sweeps: [network]}

workloads:
  sharded:
    model: {data_parallel: sharded} # Or `graphs`, dumped from your own job.
    world_size: 2
    estimator: network
    fill: true # Time the ops that the estimator lacks.
