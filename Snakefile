from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/measure.smk"
include: "workflow/rules/sweeps.smk"
include: "workflow/rules/topology.smk"
include: "workflow/rules/traces.smk"
include: "workflow/rules/estimators.smk"
include: "workflow/rules/workloads.smk"
include: "workflow/rules/hops.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/collect.smk"


rule all:
    """Everything that the config names, with the report and the manifest."""
    default_target: True
    input:
        rules.write_manifest.output,
        rules.check_minimums.output if has_minimums() else [],
