STAGE_OUTPUTS = {
    "sweeps": for_each(
        "sweeps", rules.parse_sweep.output, rules.summarize_sweep.output, rules.judge_sweep.output
    ),
    "topology": [
        *for_each("topology", rules.parse_topology.output),
        *rules.summarize_double_trees.output,
    ],
    "traces": for_each("traces", rules.gather_traces.output, rules.match_ranks.output),
    "estimators": for_each("estimators", rules.build_estimator.output),
    "workloads": get_workload_outputs(),
    "hops": for_each("hops", rules.summarize_hops.output),
    "figures": [
        *for_each("sweeps", rules.plot_sweep.output),
        *for_each("topology", rules.plot_topology.output),
        *rules.plot_double_trees.output,
        *for_each("traces", rules.plot_traces.output),
        *for_each("estimators", rules.plot_estimator.output),
        *for_each("workloads", rules.plot_workload.output),
        *for_each("hops", rules.plot_hops.output),
    ],
}


rule write_report:
    """The problems of all sources, the page and the summary."""
    input:
        **STAGE_OUTPUTS,
        problems=[
            *for_each("sweeps", rules.parse_sweep.output.problems),
            *for_each("topology", rules.parse_topology.output.problems),
            *for_each(
                "traces", rules.gather_traces.output.problems, rules.match_ranks.output.problems
            ),
            *for_each("workloads", rules.check_spmd.output.problems),
        ],
    output:
        page=report(f"{RESULTS}/report.html", category="Report"),
        summary=f"{RESULTS}/summary.md",
        problems=f"{RESULTS}/problems.csv",
    log:
        log_file("write_report"),
    localrule: True
    params:
        sources=project.sources,
        code=code_digest("write_report"),
    script:
        "../../scripts/write_report.py"


rule write_manifest:
    """The config, commands, versions and a SHA-256 of every input and output."""
    input:
        outputs=[
            *get_raw_folders(),
            *(path for own in STAGE_OUTPUTS.values() for path in own),
            *rules.write_report.output,
        ],
        given=lambda _: project.input_files,
    output:
        f"{RESULTS}/manifest.json",
    log:
        log_file("write_manifest"),
    localrule: True
    resources:
        # Not a parameter, or every other command line would repeat this job.
        command=lambda _: shlex.join(["snakemake", *sys.argv[1:]]),
    params:
        config=lambda _: settings.model_dump(mode="json"),
        code=code_digest("write_manifest"),
    script:
        "../../scripts/write_manifest.py"


rule check_minimums:
    """Fail on too little coverage, now that the report says where."""
    input:
        coverage=for_each("workloads", rules.assess_workload.output.coverage),
        manifest=rules.write_manifest.output,
    output:
        touch(f"{RESULTS}/work/minimums_met"),
    log:
        log_file("check_minimums"),
    localrule: True
    params:
        minimums=lambda _: get_minimums(),
        code=code_digest("check_minimums"),
    script:
        "../../scripts/check_minimums.py"
