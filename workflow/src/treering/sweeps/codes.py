"""The kinds of finding about a sweep. docs/sweeps.md explains each."""

from enum import StrEnum


class SweepCode(StrEnum):
    WRONG_VALUES = "wrong_values"
    FAILED_RUNS = "failed_runs"
    UNFINISHED_RUNS = "unfinished_runs"
    SLOW_HOST = "slow_host"
    HOST_GROUPS = "host_groups"
    SLOW_RUN = "slow_run"
    SUSPECT_HOST = "suspect_host"
    OUTLIER_RUN = "outlier_run"
    RUNS_COMPARED = "runs_compared"
    BEST_SETTING = "best_setting"
    NO_BEST_SETTING = "no_best_setting"
    SLOW_FOLDER = "slow_folder"
    SEVERAL_CLUSTERS = "several_clusters"
    CLEAR_WINNER = "clear_winner"
    NO_CLEAR_WINNER = "no_clear_winner"
    WINNER_NEEDS_REPEATS = "winner_needs_repeats"
    NOISY_SWEEP = "noisy_sweep"
    MORE_RANKS_THAN_CORES = "more_ranks_than_cores"
    POOLED_LIBRARY_VERSIONS = "pooled_library_versions"
    BANDWIDTH_DIP = "bandwidth_dip"
    POSSIBLE_BANDWIDTH_DIP = "possible_bandwidth_dip"
    PEAK_BANDWIDTH = "peak_bandwidth"
    SKIPPED_COMBINATION = "skipped_combination"
