rule build_estimator:
    """Fit curves and op tables to sweeps and traces, and cross-validate them."""
    input:
        sweeps=get_estimator_sweeps,
        traces=get_estimator_traces,
    output:
        **files(
            "estimators/{name}",
            description="estimator.json",
            collectives="collectives.parquet",
            ops="ops.parquet",
            validation="validation.parquet",
            accuracy="accuracy.csv",
            next_sizes="next_sizes.csv",
            findings="findings.csv",
        ),
    log:
        log_file("build_estimator", "name"),
    resources:
        mem_mb=memory_mb(20, base=2000),
    params:
        sweeps=get_setting("estimators", "sweeps"),
        traces=get_trace_placements,
        mix_devices=get_setting("estimators", "mix_devices"),
        code=code_digest("build_estimator"),
    script:
        "../../scripts/build_estimator.py"
