# Files that you already have. Nothing is measured, and PyTorch is not needed.
# `treering init FOLDER` writes a config like this one for you.
sweeps:
  acceptance:
    logs:
      - logs/default/*.log
      - {path: logs/tree_*.log, algorithm: Tree, collective: all_reduce}

topologies:
  job42: {logs: [logs/nccl.*.log]}

traces:
  training: {files: [traces/rank*.json.gz], ranks_per_node: 8}

estimators:
  cluster: {sweeps: [acceptance], traces: [training]}
