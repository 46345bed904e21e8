ESTIMATOR_FILES = [
    rules.build_estimator.output.description,
    rules.build_estimator.output.ops,
    rules.build_estimator.output.collectives,
]


rule export_workload:
    """Trace the training step of a model. This needs no GPU."""
    input:
        get_inputs("workloads"),
        estimator=get_outputs(ESTIMATOR_FILES, "workloads", "estimator"),
    output:
        graphs=directory(f"{RESULTS}/workloads/{{name}}/graphs"),
    log:
        log_file("export_workload", "name"),
    resources:
        mem_mb=memory_mb(0, base=4000),
    params:
        workload=get_param("workloads", "export"),
        code=code_digest("export_workload"),
    script:
        "../../scripts/export_workload.py"


rule check_spmd:
    """Check that all ranks run the same graph."""
    input:
        graphs=get_graphs,
    output:
        **files(
            "workloads/{name}",
            verdict="spmd.json",
            text="spmd.txt",
            problems="problems.csv",
        ),
    log:
        log_file("check_spmd", "name"),
    resources:
        mem_mb=memory_mb(1),
    params:
        strict=settings.strict,
        rank_sets=get_setting("workloads", "rank_sets"),
        code=code_digest("check_spmd"),
    script:
        "../../scripts/check_spmd.py"


rule fill_gaps:
    """Measure the calls that the estimator misses. The same calls are measured only once."""
    input:
        graphs=get_graphs,
        problems=rules.check_spmd.output.problems,
        estimator=get_outputs(ESTIMATOR_FILES, "workloads", "estimator"),
        verdict=rules.check_spmd.output.verdict,
        op_points=get_outputs(rules.build_estimator.output.ops, "workloads", "estimator"),
        collective_points=get_outputs(
            rules.build_estimator.output.collectives, "workloads", "estimator"
        ),
    output:
        **files(
            "workloads/{name}",
            filled="filled.csv",
            receipts="fill.json",
        ),
        estimator=directory(f"{RESULTS}/workloads/{{name}}/estimator"),
    log:
        log_file("fill_gaps", "name"),
    threads: get_launch_threads
    resources:
        mem_mb=memory_mb(1, base=8000),
        bench=1,
    params:
        rules=get_param("workloads", "coverage_rules"),
        ranks_per_node=get_setting("workloads", "ranks_per_node"),
        rank_sets=get_setting("workloads", "rank_sets"),
        raw=str(project.raw),
        code=code_digest("fill_gaps"),
    script:
        "../../scripts/fill_gaps.py"


rule run_scheduler:
    """Schedule the graphs as stock PyTorch would, and as `treering.install` would."""
    input:
        graphs=get_graphs,
        problems=rules.check_spmd.output.problems,
        estimator=get_outputs(ESTIMATOR_FILES, "workloads", "estimator"),
        filled_estimator=get_outputs(rules.fill_gaps.output.estimator, "workloads", "filled"),
        verdict=rules.check_spmd.output.verdict,
    output:
        **files(
            "workloads/{name}",
            scheduler_results="plans.json",
        ),
    log:
        log_file("run_scheduler", "name"),
    resources:
        mem_mb=memory_mb(1, base=4000),
    params:
        ranks_per_node=get_setting("workloads", "ranks_per_node"),
        rank_sets=get_setting("workloads", "rank_sets"),
        rules=get_param("workloads", "coverage_rules"),
        peak_tflops=get_setting("workloads", "peak_tflops"),
        memory_GBs=get_setting("workloads", "memory_GBs"),
        code=code_digest("run_scheduler"),
    script:
        "../../scripts/run_scheduler.py"


rule assess_workload:
    """Compute the coverage, and predict the step in each order of nodes."""
    input:
        graphs=get_graphs,
        problems=rules.check_spmd.output.problems,
        estimator=get_outputs(ESTIMATOR_FILES, "workloads", "estimator"),
        filled_estimator=get_outputs(rules.fill_gaps.output.estimator, "workloads", "filled"),
        filled=get_outputs(rules.fill_gaps.output.filled, "workloads", "filled"),
        verdict=rules.check_spmd.output.verdict,
        scheduler_results=rules.run_scheduler.output.scheduler_results,
        real_steps=get_outputs(rules.gather_traces.output.steps, "workloads", "trace"),
    output:
        **files(
            "workloads/{name}",
            report="coverage.json",
            coverage_text="coverage.txt",
            coverage="coverage.csv",
            gaps="gaps.csv",
            estimates="estimates.csv",
            schedule="schedule.json",
            schedules="schedules.csv",
            scaling="scaling.csv",
            memory="memory.csv",
            timeline="timeline.parquet",
            perfetto="timeline.json",
            findings="findings.csv",
        ),
    log:
        log_file("assess_workload", "name"),
    resources:
        mem_mb=memory_mb(1, base=2000),
    params:
        rules=get_param("workloads", "coverage_rules"),
        ranks_per_node=get_setting("workloads", "ranks_per_node"),
        rank_sets=get_setting("workloads", "rank_sets"),
        overlap_cost_percent=get_setting("workloads", "overlap_cost_percent"),
        microbatches=get_setting("workloads", "microbatches"),
        trace=get_setting("workloads", "trace"),
        minimums=get_param("workloads", "minimums"),
        code=code_digest("assess_workload"),
    script:
        "../../scripts/assess_workload.py"


rule plot_workload:
    """Draw the coverage, the predicted timelines and the predicted scaling."""
    input:
        coverage=rules.assess_workload.output.coverage,
        timeline=rules.assess_workload.output.timeline,
        scaling=rules.assess_workload.output.scaling,
        schedule=rules.assess_workload.output.schedule,
    output:
        figure_folder("workloads", "Workloads"),
    log:
        log_file("plot_workload", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_workload"),
    script:
        "../../scripts/plot_workload.py"
