rule summarize_hops:
    """Simulate hops or read measured ones, and fit latency and bandwidth."""
    input:
        get_needs("hops"),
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
        hops=get_hop_settings,
        fabric=lambda wildcards: project.fabrics.get(wildcards.name),
        code=code_digest("summarize_hops"),
    script:
        "../../scripts/summarize_hops.py"
