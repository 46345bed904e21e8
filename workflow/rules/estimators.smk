rule build_estimator:
    """Fit curves and op tables to sweeps and traces, and cross-validate them."""
    input:
        sweeps=get_outputs(rules.summarize_sweep.output.summary, "estimators", "sweeps"),
        settings=get_outputs(rules.judge_sweep.output.settings, "estimators", "sweeps"),
        runs=get_outputs(rules.parse_sweep.output.runs, "estimators", "sweeps"),
        scores=get_outputs(rules.judge_hosts.output.scores, "estimators", "sweeps"),
        traces=get_outputs(rules.gather_traces.output.traces, "estimators", "traces"),
        ops=get_outputs(rules.gather_traces.output.ops, "estimators", "traces"),
        collectives=get_outputs(rules.gather_traces.output.collectives, "estimators", "traces"),
        instances=get_outputs(rules.match_ranks.output.instances, "estimators", "traces"),
        arrivals=get_outputs(rules.match_ranks.output.arrivals, "estimators", "traces"),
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
        traces=get_param("estimators", "traces"),
        ranks_per_node=get_param("estimators", "ranks_per_node"),
        mix_devices=get_setting("estimators", "mix_devices"),
        code=code_digest("build_estimator"),
    script:
        "../../scripts/build_estimator.py"


rule plot_estimator:
    """Draw the fitted curves over their points, and predicted against measured times."""
    input:
        description=rules.build_estimator.output.description,
        ops=rules.build_estimator.output.ops,
        collectives=rules.build_estimator.output.collectives,
        validation=rules.build_estimator.output.validation,
    output:
        figure_folder("estimators", "Estimators"),
    log:
        log_file("plot_estimator", "name"),
    threads: get_figure_threads
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_estimator"),
    script:
        "../../scripts/plot_estimator.py"
