rule parse_topology:
    """Rebuild and validate the communicators of one job."""
    input:
        get_inputs("topology"),
    output:
        **files(
            "topology/{name}",
            communicators="communicators.csv",
            ranks="ranks.csv",
            trees="active_trees.csv",
            channels="active_tree_summary.csv",
            rings="rings.csv",
            links="links.csv",
            tuning_choices="tuning_choices.csv",
            tuning_model="tuning_model.csv",
            hosts="hosts.csv",
            warnings="warnings.csv",
            findings="findings.csv",
            problems="problems.csv",
        ),
    log:
        log_file("parse_topology", "name"),
    resources:
        mem_mb=memory_mb(4),
    params:
        logs=get_param("topology", "logs"),
        origin=get_param("topology", "origin"),
        strict=settings.strict,
        code=code_digest("parse_topology"),
    script:
        "../../scripts/parse_topology.py"


rule summarize_double_trees:
    """Summarize NCCL's double binary tree for each number of nodes."""
    output:
        **files(
            "topology",
            summary="dtree_summary.csv",
        ),
    log:
        log_file("summarize_double_trees"),
    localrule: True
    params:
        nodes=settings.dtree_nodes,
        code=code_digest("summarize_double_trees"),
    script:
        "../../scripts/summarize_double_trees.py"


rule plot_topology:
    """Draw each distinct tree and ring."""
    input:
        communicators=rules.parse_topology.output.communicators,
        channels=rules.parse_topology.output.channels,
        trees=rules.parse_topology.output.trees,
        rings=rules.parse_topology.output.rings,
    output:
        figure_folder("topology", "Topology"),
    log:
        log_file("plot_topology", "name"),
    threads: get_figure_threads
    resources:
        mem_mb=memory_mb(20),
    params:
        code=code_digest("plot_topology"),
    script:
        "../../scripts/plot_topology.py"


rule plot_double_trees:
    """Draw both halves of the double binary tree."""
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
