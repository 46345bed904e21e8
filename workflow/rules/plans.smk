rule search_layouts:
    """Predict the step of each parallel layout, and rank those that fit."""
    input:
        model=get_inputs("plans"),
        estimator=get_outputs(ESTIMATOR_FILES, "plans", "estimator"),
    output:
        **files(
            "plans/{name}",
            layouts="layouts.csv",
            scaling="scaling.csv",
            timeline="timeline.json",
            text="plan.txt",
            findings="findings.csv",
        ),
    log:
        log_file("search_layouts", "name"),
    params:
        plan=get_param("plans", "plan"),
        code=code_digest("search_layouts"),
    script:
        "../../scripts/search_layouts.py"


rule plot_plan:
    """Draw where the time goes, speed against memory, and scaling."""
    input:
        layouts=rules.search_layouts.output.layouts,
        scaling=rules.search_layouts.output.scaling,
    output:
        figure_folder("plans", "Plans"),
    log:
        log_file("plot_plan", "name"),
    params:
        code=code_digest("plot_plan"),
    script:
        "../../scripts/plot_plan.py"
