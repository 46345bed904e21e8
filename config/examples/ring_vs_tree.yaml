# Ring against Tree on one node with four GPUs. Run it with:
#   treering run --configfile ring_vs_tree.yaml
sweeps:
  node:
    runner: nccl-tests
    nccl_tests_dir: ~/nccl-tests/build
    collectives: [all_reduce]
    algorithms: [Ring, Tree]
    protocols: [Simple]
    channels: [12]
    world_sizes: [2, 3, 4]
    sizes: {min: 4, max: 1GiB, factor: 2}
    replicates: 2
    cycles: 5
    iterations: 20
    tie_percent: 5

estimators:
  node: {sweeps: [node]}
