rule plot_sweep:
    """Latency, bus bandwidth and the winner map."""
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


rule plot_topology:
    """Each distinct tree and ring."""
    input:
        communicators=rules.parse_topology.output.communicators,
        channels=rules.parse_topology.output.channels,
        trees=rules.parse_topology.output.trees,
        rings=rules.parse_topology.output.rings,
    output:
        figure_folder("topology", "Topology"),
    log:
        log_file("plot_topology", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_topology"),
    script:
        "../../scripts/plot_topology.py"


rule plot_double_trees:
    """Both halves of the double binary tree."""
    output:
        report(
            directory(f"{RESULTS}/figures/double_trees"),
            patterns=["{figure}.png"],
            category="Topology",
        ),
    log:
        log_file("plot_double_trees"),
    localrule: True
    params:
        nodes=settings.dtree_nodes,
        code=code_digest("plot_double_trees"),
    script:
        "../../scripts/plot_double_trees.py"


rule plot_traces:
    """Steps, top ops, waiting and achieved bandwidth."""
    input:
        traces=rules.gather_traces.output.traces,
        steps=rules.gather_traces.output.steps,
        top_ops=rules.gather_traces.output.top_ops,
        waits=rules.match_ranks.output.waits,
        instances=rules.match_ranks.output.instances,
    output:
        figure_folder("traces", "Traces"),
    log:
        log_file("plot_traces", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_traces"),
    script:
        "../../scripts/plot_traces.py"


rule plot_estimator:
    """The fit over its data, and predicted against measured."""
    input:
        description=rules.build_estimator.output.description,
        ops=rules.build_estimator.output.ops,
        collectives=rules.build_estimator.output.collectives,
        validation=rules.build_estimator.output.validation,
    output:
        figure_folder("estimators", "Estimators"),
    log:
        log_file("plot_estimator", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_estimator"),
    script:
        "../../scripts/plot_estimator.py"


rule plot_workload:
    """Coverage, predicted timelines and predicted scaling."""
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


rule plot_hops:
    """Each hop, the overview and the heat maps."""
    input:
        summary=rules.summarize_hops.output.summary,
        pairs=rules.summarize_hops.output.pairs,
        slow_links=rules.summarize_hops.output.slow_links,
    output:
        figure_folder("hops", "Hops"),
    log:
        log_file("plot_hops", "name"),
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_hops"),
    script:
        "../../scripts/plot_hops.py"
