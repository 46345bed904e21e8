# Two nodes of eight GPUs, in NVIDIA's image under Pyxis. The image holds nccl-tests. Run it with:
#   treering run --profile slurm --configfile container.yaml
sweeps:
  cluster:
    runner: nccl-tests
    launcher: srun --mpi=pmix --nodes={nodes} --ntasks={world_size} --ntasks-per-node={ranks_per_node}
    container:
      image: nvcr.io#nvidia/pytorch:25.06-py3
      mounts: [/etc/nccl.conf]
    ranks_per_node: 8
    world_sizes: [8, 16]
    sizes: {min: 1K, max: 4G, factor: 2}
