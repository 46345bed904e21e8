rule summarize_hops:
    """Simulate hops or read measured ones, and fit latency and bandwidth."""
    input:
        get_inputs("hops"),
    output:
        **files(
            "hops/{name}",
            summary="summary.csv",
            fits="fits.csv",
            pairs="pairs.csv",
            slow_links="slow_links.csv",
            findings="findings.csv",
        ),
    log:
        log_file("summarize_hops", "name"),
    resources:
        mem_mb=memory_mb(10),
    params:
        hops=get_param("hops", "settings"),
        fabric=get_param("hops", "fabric"),
        code=code_digest("summarize_hops"),
    script:
        "../../scripts/summarize_hops.py"


rule plot_hops:
    """Draw each hop, the overview and the heat maps."""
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
