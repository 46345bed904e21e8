# For any scheduler: copy this folder and put its commands in place of Slurm's.
# A measurement's job has the resources nodes, ranks_per_node, gpus_per_node, exclusive and hosts.
executor: cluster-generic
jobs: 50
latency-wait: 60
rerun-incomplete: true
seconds-between-status-checks: 5
cluster-generic-submit-cmd: >-
  sbatch --parsable --job-name={rule} --output=/dev/null
  --nodes={resources.nodes} --ntasks-per-node={resources.ranks_per_node}
  --mem={resources.mem_mb} --time={resources.runtime}
  $([ {resources.gpus_per_node} = 0 ] || echo --gpus-per-node={resources.gpus_per_node})
  $([ {resources.exclusive} = 0 ] || echo --exclusive)
  $([ {resources.hosts} = any ] || echo --nodelist={resources.hosts})
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: scancel
resources:
  bench: 1 # One measurement at a time, in the planned order.
default-resources:
  nodes: 1
  ranks_per_node: 1
  gpus_per_node: 0
  exclusive: 0
  hosts: "'any'" # A default resource is a Python expression.
  runtime: 60
