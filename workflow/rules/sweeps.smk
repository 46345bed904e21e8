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


rule summarize_sweep:
    """Compute statistics for each point and each curve of a sweep."""
    input:
        measurements=rules.parse_sweep.output.measurements,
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
        code=code_digest("summarize_sweep"),
    script:
        "../../scripts/summarize_sweep.py"


rule judge_sweep:
    """Find a sweep's winners and outliers, and write its tuner config and findings."""
    input:
        measurements=rules.parse_sweep.output.measurements,
        runs=rules.parse_sweep.output.runs,
        summary=rules.summarize_sweep.output.summary,
        curves=rules.summarize_sweep.output.curves,
        dips=rules.summarize_sweep.output.dips,
    output:
        **files(
            "sweeps/{name}",
            winners="winners.csv",
            segments="winner_segments.csv",
            tuner="nccl_tuner.conf",
            outliers="outliers.csv",
            suspects="suspect_hosts.csv",
            findings="findings.csv",
        ),
    log:
        log_file("judge_sweep", "name"),
    resources:
        mem_mb=memory_mb(100),
    params:
        tie_percent=get_setting("sweeps", "tie_percent"),
        outlier_percent=get_setting("sweeps", "outlier_percent"),
        skipped=get_param("sweeps", "skipped"),
        code=code_digest("judge_sweep"),
    script:
        "../../scripts/judge_sweep.py"


rule plot_sweep:
    """Draw a sweep's latency, bus bandwidth and winner map."""
    input:
        summary=rules.summarize_sweep.output.summary,
        winners=rules.judge_sweep.output.winners,
    output:
        figure_folder("sweeps", "Sweeps"),
    log:
        log_file("plot_sweep", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_sweep"),
    script:
        "../../scripts/plot_sweep.py"
