# Up to four nodes of eight GPUs. nccl-tests must be built with MPI=1. Run it with:
#   treering run --profile slurm --configfile slurm.yaml
sweeps:
  cluster:
    runner: nccl-tests
    nccl_tests_dir: ~/nccl-tests/build
    launcher: srun --mpi=pmix --nodes={nodes} --ntasks={world_size} --ntasks-per-node={ranks_per_node}
    ranks_per_node: 8
    world_sizes: [8, 16, 32]
    collectives: [all_reduce, all_gather, reduce_scatter]
    algorithms: [default, Ring, Tree]
    dtypes: [bfloat16]
    sizes: {min: 1K, max: 4G, factor: 2}

traces:
  transformer:
    capture:
      launcher: srun
      ranks_per_node: 8
      world_size: 16
      model: {layers: 8, width: 2048, heads: 16, sequence: 2048, dtype: bfloat16}

estimators:
  cluster: {sweeps: [cluster], traces: [transformer]}

hops:
  links: {runner: torch, launcher: srun, ranks_per_node: 8, world_size: 16, all_pairs: true}
