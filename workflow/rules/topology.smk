rule parse_topology:
    """Rebuild and validate the communicators of one job."""
    input:
        get_needs("topology"),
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
            findings="findings.csv",
            problems="problems.csv",
        ),
    log:
        log_file("parse_topology", "name"),
    resources:
        mem_mb=memory_mb(4),
    params:
        logs=lambda wildcards: project.topology_logs[wildcards.name],
        origin=lambda wildcards: project.origin_of("topology", wildcards.name),
        strict=settings.strict,
        code=code_digest("parse_topology"),
    script:
        "../../scripts/parse_topology.py"


rule summarize_double_trees:
    """NCCL's double binary tree for each number of nodes."""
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
