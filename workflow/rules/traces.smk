rule ingest_traces:
    """Stream one large trace, or several small ones, into Parquet."""
    input:
        get_batch_input,
    output:
        batch=directory(f"{RESULTS}/work/traces/{{name}}/{{digest}}"),
    log:
        log_file("ingest_traces", "name", "digest"),
    resources:
        mem_mb=memory_mb(6),
    params:
        files=get_batch_files,
        communication_kernels=get_setting("traces", "communication_kernels"),
        code=code_digest("ingest_traces"),
    script:
        "../../scripts/ingest_traces.py"


rule gather_traces:
    """Join a job's traces into datasets, and summarize its steps and ops."""
    input:
        batches=get_batches,
    output:
        **files(
            "traces/{name}",
            traces="traces.csv",
            steps="steps.csv",
            top_ops="top_ops.csv",
            problems="problems.csv",
        ),
        events=directory(f"{RESULTS}/traces/{{name}}/events"),
        ops=directory(f"{RESULTS}/traces/{{name}}/ops"),
        kernels=directory(f"{RESULTS}/traces/{{name}}/kernels"),
        collectives=directory(f"{RESULTS}/traces/{{name}}/collectives"),
    log:
        log_file("gather_traces", "name"),
    resources:
        mem_mb=memory_mb(1, base=2000),
    params:
        origin=get_param("traces", "origin"),
        strict=settings.strict,
        code=code_digest("gather_traces"),
    script:
        "../../scripts/gather_traces.py"


rule match_ranks:
    """Match each collective across ranks, and split its time into transfer and waiting."""
    input:
        collectives=rules.gather_traces.output.collectives,
    output:
        **files(
            "traces/{name}",
            instances="instances.parquet",
            arrivals="arrivals.parquet",
            waits="waits.csv",
            problems="unmatched.csv",
        ),
    log:
        log_file("match_ranks", "name"),
    resources:
        mem_mb=memory_mb(200, base=2000),
    params:
        strict=settings.strict,
        code=code_digest("match_ranks"),
    script:
        "../../scripts/match_ranks.py"


rule break_down_traces:
    """Rank the ops by shape and the kernels by name, and tell why the device idles."""
    input:
        events=rules.gather_traces.output.events,
        ops=rules.gather_traces.output.ops,
        kernels=rules.gather_traces.output.kernels,
        collectives=rules.gather_traces.output.collectives,
        traces=rules.gather_traces.output.traces,
        steps=rules.gather_traces.output.steps,
    output:
        **files(
            "traces/{name}",
            op_shapes="op_shapes.csv",
            top_kernels="top_kernels.csv",
            idle="idle.csv",
            utilisation="utilisation.csv",
        ),
    log:
        log_file("break_down_traces", "name"),
    resources:
        mem_mb=memory_mb(1, base=4000),
    params:
        cluster=get_param("traces", "cluster"),
        code=code_digest("break_down_traces"),
    script:
        "../../scripts/break_down_traces.py"


rule judge_traces:
    """Compare the collectives with what they should reach, and rank what costs time."""
    input:
        traces=rules.gather_traces.output.traces,
        steps=rules.gather_traces.output.steps,
        collectives=rules.gather_traces.output.collectives,
        instances=rules.match_ranks.output.instances,
        arrivals=rules.match_ranks.output.arrivals,
        waits=rules.match_ranks.output.waits,
        op_shapes=rules.break_down_traces.output.op_shapes,
        top_kernels=rules.break_down_traces.output.top_kernels,
        idle=rules.break_down_traces.output.idle,
        utilisation=rules.break_down_traces.output.utilisation,
        sweeps=get_outputs(rules.summarize_sweep.output.summary, "traces", "sweeps"),
        settings=get_outputs(rules.judge_sweep.output.settings, "traces", "sweeps"),
        runs=get_outputs(rules.parse_sweep.output.runs, "traces", "sweeps"),
        scores=get_outputs(rules.judge_hosts.output.scores, "traces", "sweeps"),
    output:
        **files("traces/{name}", communication="communication.csv", findings="findings.csv"),
    log:
        log_file("judge_traces", "name"),
    resources:
        mem_mb=memory_mb(100, base=2000),
    params:
        sweeps=get_param("traces", "sweeps"),
        cluster=get_param("traces", "cluster"),
        ranks_per_node=get_param("traces", "ranks_per_node"),
        code=code_digest("judge_traces"),
    script:
        "../../scripts/judge_traces.py"


rule plot_traces:
    """Draw the steps, the idling, the kernels, the roofline, the waiting and the bandwidth."""
    input:
        traces=rules.gather_traces.output.traces,
        steps=rules.gather_traces.output.steps,
        top_ops=rules.gather_traces.output.top_ops,
        waits=rules.match_ranks.output.waits,
        instances=rules.match_ranks.output.instances,
        op_shapes=rules.break_down_traces.output.op_shapes,
        top_kernels=rules.break_down_traces.output.top_kernels,
        idle=rules.break_down_traces.output.idle,
    output:
        figure_folder("traces", "Traces"),
    log:
        log_file("plot_traces", "name"),
    threads: get_figure_threads
    resources:
        mem_mb=memory_mb(20),
    params:
        cluster=get_param("traces", "cluster"),
        code=code_digest("plot_traces"),
    script:
        "../../scripts/plot_traces.py"
