rule parse_sweep:
    """Read a sweep's logs, measured or imported, into one table."""
    input:
        get_inputs("sweeps"),
    output:
        **files(
            "sweeps/{name}",
            measurements="measurements.parquet",
            runs="runs.csv",
            problems="problems.csv",
        ),
    log:
        log_file("parse_sweep", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        logs=get_param("sweeps", "logs"),
        strict=settings.strict,
        code=code_digest("parse_sweep"),
    script:
        "../../scripts/parse_sweep.py"


rule judge_hosts:
    """Compare a sweep's runs with their peers, and find the hosts that faults follow."""
    input:
        measurements=rules.parse_sweep.output.measurements,
        runs=rules.parse_sweep.output.runs,
    output:
        **files(
            "sweeps/{name}",
            scores="run_scores.csv",
            hosts="hosts.csv",
            pairs="pairs.csv",
            outliers="outliers.csv",
            suspects="suspect_hosts.csv",
        ),
    log:
        log_file("judge_hosts", "name"),
    resources:
        mem_mb=memory_mb(100),
    params:
        outlier_percent=get_setting("sweeps", "outlier_percent"),
        code=code_digest("judge_hosts"),
    script:
        "../../scripts/judge_hosts.py"


rule summarize_sweep:
    """Compute statistics for each point and each curve of a sweep, without its slow runs."""
    input:
        measurements=rules.parse_sweep.output.measurements,
        scores=rules.judge_hosts.output.scores,
    output:
        **files(
            "sweeps/{name}",
            summary="summary.csv",
            curves="curves.csv",
            dips="dips.csv",
        ),
    log:
        log_file("summarize_sweep", "name"),
    resources:
        mem_mb=memory_mb(100),
    params:
        cluster=get_param("sweeps", "cluster"),
        code=code_digest("summarize_sweep"),
    script:
        "../../scripts/summarize_sweep.py"


rule judge_sweep:
    """Rank a sweep's settings, find its winners, and write its tuner config and findings."""
    input:
        measurements=rules.parse_sweep.output.measurements,
        runs=rules.parse_sweep.output.runs,
        summary=rules.summarize_sweep.output.summary,
        curves=rules.summarize_sweep.output.curves,
        dips=rules.summarize_sweep.output.dips,
        scores=rules.judge_hosts.output.scores,
        hosts=rules.judge_hosts.output.hosts,
        pairs=rules.judge_hosts.output.pairs,
        outliers=rules.judge_hosts.output.outliers,
        suspects=rules.judge_hosts.output.suspects,
    output:
        **files(
            "sweeps/{name}",
            winners="winners.csv",
            segments="winner_segments.csv",
            tuner="nccl_tuner.conf",
            settings="settings.csv",
            findings="findings.csv",
        ),
    log:
        log_file("judge_sweep", "name"),
    resources:
        mem_mb=memory_mb(100),
    params:
        tie_percent=get_setting("sweeps", "tie_percent"),
        cluster=get_param("sweeps", "cluster"),
        min_busbw_GBs=get_setting("sweeps", "min_busbw_GBs"),
        skipped=get_param("sweeps", "skipped"),
        code=code_digest("judge_sweep"),
    script:
        "../../scripts/judge_sweep.py"


rule plot_sweep:
    """Draw a sweep's hosts and settings, its latency and bus bandwidth, and its winner map."""
    input:
        summary=rules.summarize_sweep.output.summary,
        curves=rules.summarize_sweep.output.curves,
        winners=rules.judge_sweep.output.winners,
        settings=rules.judge_sweep.output.settings,
        pairs=rules.judge_hosts.output.pairs,
        hosts=rules.judge_hosts.output.hosts,
    output:
        figure_folder("sweeps", "Sweeps"),
    log:
        log_file("plot_sweep", "name"),
    threads: get_figure_threads
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_sweep"),
    script:
        "../../scripts/plot_sweep.py"
