rule diagnose_hang:
    """Follow the waits of one job to the ranks that caused them."""
    input:
        get_inputs("hangs"),
    output:
        **files(
            "hangs/{name}",
            ranks="ranks.csv",
            waits="waits.csv",
            findings="findings.csv",
            problems="problems.csv",
        ),
    log:
        log_file("diagnose_hang", "name"),
    resources:
        mem_mb=memory_mb(1),
    params:
        strict=settings.strict,
        code=code_digest("diagnose_hang"),
    script:
        "../../scripts/diagnose_hang.py"


rule plot_hang:
    """Draw who waits for whom."""
    input:
        waits=rules.diagnose_hang.output.waits,
    output:
        figure_folder("hangs", "Hangs"),
    log:
        log_file("plot_hang", "name"),
    params:
        code=code_digest("plot_hang"),
    script:
        "../../scripts/plot_hang.py"
