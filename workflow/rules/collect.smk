rule sweeps:
    """Timings, winners and tuner configs."""
    input:
        lambda _: STAGE_OUTPUTS["sweeps"],


rule topology:
    """Trees, rings and links."""
    input:
        lambda _: STAGE_OUTPUTS["topology"],


rule traces:
    """Traces as Parquet, matched across ranks."""
    input:
        lambda _: STAGE_OUTPUTS["traces"],


rule estimators:
    """Estimator tables and their accuracy."""
    input:
        lambda _: STAGE_OUTPUTS["estimators"],


rule workloads:
    """SPMD checks, coverage and schedules."""
    input:
        lambda _: STAGE_OUTPUTS["workloads"],


rule hops:
    """Hop latencies."""
    input:
        lambda _: STAGE_OUTPUTS["hops"],


rule figures:
    """All figures."""
    input:
        lambda _: STAGE_OUTPUTS["figures"],


rule report:
    """report.html, summary.md and problems.csv."""
    input:
        rules.write_report.output,


rule manifest:
    """manifest.json."""
    input:
        rules.write_manifest.output,
