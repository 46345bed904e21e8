# Names no site: jobs go to the default partition and account. docs/clusters.md shows how to set them.
executor: slurm
jobs: 50
latency-wait: 60
rerun-incomplete: true
slurm-status-command: squeue # sacct hangs where there is no accounting.
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
resources:
  bench: 1 # One measurement at a time, in the planned order.
default-resources:
  runtime: 60
  mpi: 0 # Starts a job without srun, from which the plugin would hide the site's SLURM_CONF.
