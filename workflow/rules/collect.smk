for stage in STAGES:

    rule:
        name:
            stage.name
        input:
            get_tables(stage),

    getattr(rules, stage.name).rule.docstring = stage.description


rule figures:
    """All figures."""
    input:
        get_all_figures,


rule verdict:
    """verdict.json, which needs no figures."""
    input:
        rules.write_verdict.output,


rule report:
    """verdict.json, report.html, summary.md and problems.csv."""
    input:
        rules.write_verdict.output,
        rules.write_report.output,


rule manifest:
    """manifest.json."""
    input:
        rules.write_manifest.output,
