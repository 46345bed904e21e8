import posixpath
import shlex
import sys

from treering.config.workloads import GraphExport
from treering.core.errors import TreeringError
from treering.orchestration.code import code_digest
from treering.orchestration.locks import claim_locks, release_dead_locks
from treering.orchestration.project import open_project
from treering.orchestration.resources import LAUNCH_RESOURCES, launch_resources
from treering.orchestration.start import check_programs, restore_measurements


def stop(error):
    """End with the message alone. Raising would show users a traceback."""
    sys.exit(f"Error: {error}")


def runs_jobs_here():
    """Only once the Snakefile has been read does Snakemake know its executor."""
    return workflow.is_main_process and workflow.local_exec


# Until then, the sign of a cluster is that its executor cannot do without `--jobs`.
SEEMS_LOCAL = workflow.is_main_process and workflow.resource_settings.nodes is None
try:
    project = open_project(config, workflow.configfiles, measures_here=SEEMS_LOCAL)
except TreeringError as error:
    stop(error)
settings = project.config
RESULTS = project.results


container: settings.container


if workflow.is_main_process:
    for name, reasons in project.skipped.items():
        for reason in reasons:
            logger.warning(f"Sweep {name} skips a combination: {reason}.")
    if not workflow.output_settings.dryrun:
        if release_dead_locks():
            logger.warning("The last run was killed. Resuming.")
        for folder in restore_measurements(project):
            logger.warning(f"Restored the last finished measurement in {folder}.")


wildcard_constraints:
    name=r"\w[\w.+-]*",
    digest="[0-9a-f]{12}",


onstart:
    starting = [job.wildcards.get("digest") for job in workflow.dag.needrun_jobs()]
    try:
        if runs_jobs_here():
            claim_locks()
            check_programs(project, [each for each in starting if each in project.launches])
    except TreeringError as error:
        stop(error)


def files(folder, **names):
    """Named outputs in one folder."""
    return {key: f"{RESULTS}/{folder}/{name}" for key, name in names.items()}


def log_file(rule_name, *wildcards):
    parts = (f"{{{wildcard}}}" for wildcard in wildcards)
    return posixpath.join(RESULTS, "logs", rule_name, *parts) + ".log"


def for_each(stage, *outputs):
    """The given outputs of every source of a stage."""
    patterns = [str(p) for each in outputs for p in ([each] if isinstance(each, str) else each)]
    return [p.replace("{name}", name) for name in project.sources[stage] for p in patterns]


def get_needs(stage):
    return lambda wildcards: project.needs.get((stage, wildcards.name), [])


def get_setting(section, key):
    """One key of the job's entry, as plain data. Only a change of that key repeats the job."""

    def get(wildcards):
        return getattr(settings, section)[wildcards.name].model_dump(include={key})[key]

    return get


def memory_mb(per_input_mb, base=1000):
    """By the size of the input, and more on each retry."""
    return lambda wildcards, input, attempt: attempt * int(base + per_input_mb * input.size_mb)


def get_launch_resource(key):
    def get(wildcards):
        launch = project.launches[wildcards.digest]
        return launch_resources(launch, project.placements[wildcards.digest])[key]

    return get


def get_launch_threads(wildcards):
    """Locally every core, which keeps all other jobs away from a measurement."""
    return workflow.cores if runs_jobs_here() else 1


def get_launch_priority(wildcards):
    return len(project.launches) - list(project.launches).index(wildcards.digest)


def get_batch_files(wildcards):
    return project.trace_batches[wildcards.name][wildcards.digest]


def get_batch_input(wildcards):
    return project.needs.get(("traces", wildcards.name)) or get_batch_files(wildcards)


def get_batches(wildcards):
    pattern = rules.ingest_traces.output.batch
    return expand(pattern, name=wildcards.name, digest=project.trace_batches[wildcards.name])


def get_estimator_sweeps(wildcards):
    names = settings.estimators[wildcards.name].sweeps
    return expand(rules.summarize_sweep.output.summary, name=names)


def get_estimator_traces(wildcards):
    gathered, matched = rules.gather_traces.output, rules.match_ranks.output
    patterns = [
        gathered.traces,
        gathered.ops,
        gathered.collectives,
        matched.instances,
        matched.arrivals,
    ]
    return expand(patterns, name=settings.estimators[wildcards.name].traces)


def get_trace_placements(wildcards):
    return {
        name: project.ranks_per_node(name) for name in settings.estimators[wildcards.name].traces
    }


def get_export_settings(wildcards):
    return settings.workloads[wildcards.name].model_dump(include=set(GraphExport.model_fields))


def get_graphs(wildcards):
    if settings.workloads[wildcards.name].graphs:
        return project.needs["workloads", wildcards.name]
    return expand(rules.export_workload.output.graphs, name=wildcards.name)


def get_given_estimator(wildcards):
    name = settings.workloads[wildcards.name].estimator
    outputs = rules.build_estimator.output
    return expand([outputs.description, outputs.ops, outputs.collectives], name=name or [])


def get_filling(wildcards):
    outputs = rules.fill_gaps.output
    names = [wildcards.name] if settings.workloads[wildcards.name].fill else []
    return expand([outputs.estimator, outputs.filled], name=names)


def get_real_steps(wildcards):
    return expand(
        rules.gather_traces.output.steps, name=settings.workloads[wildcards.name].trace or []
    )


def get_coverage_rules(wildcards):
    return settings.workloads[wildcards.name].coverage.model_dump(exclude={"minimums"})


def get_minimums():
    return {name: each.coverage.minimums.model_dump() for name, each in settings.workloads.items()}


def has_minimums():
    return any(any(own.values()) for own in get_minimums().values())


def get_hop_settings(wildcards):
    return settings.hops[wildcards.name].model_dump(
        exclude_unset=True, exclude={"timeout_s", "exclusive"}
    )


def get_workload_outputs():
    entries = settings.workloads.items()
    return [
        *expand(
            rules.export_workload.output, name=[name for name, each in entries if not each.graphs]
        ),
        *expand(rules.fill_gaps.output, name=[name for name, each in entries if each.fill]),
        *for_each(
            "workloads",
            rules.check_spmd.output,
            rules.run_scheduler.output,
            rules.assess_workload.output,
        ),
    ]


def get_raw_folders():
    return [f"{RESULTS}/raw/{launch.kind}/{digest}" for digest, launch in project.launches.items()]


def figure_folder(stage, category):
    folder = directory(f"{RESULTS}/figures/{stage}/{{name}}")
    return report(folder, patterns=["{figure}.png"], category=category, subcategory="{name}")
