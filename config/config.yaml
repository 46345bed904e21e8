# yaml-language-server: $schema=schema.json
# A short tour of every stage, measured on this machine: with NCCL if it has two or more GPUs, and
# else with gloo. README.md in this folder explains each key.

sweeps:
  ring_vs_tree:
    algorithms: [Ring, Tree]
    world_sizes: [2, 4]
    sizes: {min: 4, max: 4MiB, factor: 16}
    cycles: 3
    iterations: 5
    warmup: 1
  collectives:
    collectives: [all_reduce, all_gather, reduce_scatter, all_to_all, broadcast]
    sizes: {min: 16, max: 4MiB, factor: 4}
    replicates: 1
    cycles: 3
    iterations: 5
    warmup: 1
  chip:
    runner: fabric
    algorithms: [Ring, Tree]
    world_sizes: [8]
    sizes: {min: 64, max: 256KiB, factor: 4}

traces:
  transformer:
    capture: {world_size: 2}

estimators:
  this_machine:
    sweeps: [collectives]
    traces: [transformer]

workloads:
  transformer:
    estimator: this_machine
    model: {}
    world_size: 2
    scaling: [4, 16]
    trace: transformer
    decompose: true # As Inductor does, which leaves gaps for `fill` to measure.
    fill: true

plans:
  llama3_8b: # A prediction for other hardware. Nothing is measured for it.
    model: llama3-8b
    cluster: {gpu: h100_sxm}
    gpus: 64
    global_batch: 128
    seq_len: 8192

hops:
  chip:
    runner: fabric
  this_machine:
    runner: torch
    world_size: 3
    backend: gloo
    all_pairs: true
