# A tuner config for all-reduce on one node with eight GPUs. Run it with:
#   treering run --configfile tuner.yaml
sweeps:
  node:
    runner: nccl-tests
    nccl_tests_dir: ~/nccl-tests/build
    world_sizes: [8]
    # `default` with `default` is NCCL's own choice, which a row has to beat.
    algorithms: [default, Ring, Tree]
    # LL128 is left out: forced on hardware that lacks support for it, it corrupts data.
    protocols: [default, LL, Simple]
    dtypes: [bfloat16]
    sizes: {min: 1K, max: 4G, factor: 2}
    replicates: 3
