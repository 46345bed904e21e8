"""Draw both halves of the double binary tree."""

from treering.figures.style import save_drawings
from treering.figures.topology import draw_double_trees
from treering.orchestration.job import Job, logged
from treering.topology.double_tree import build_trees, depths

snakemake: Job

with logged(snakemake):
    trees = build_trees(snakemake.params.nodes)
    parents = [[node.up for node in tree] for tree in trees]
    save_drawings(
        [draw_double_trees(parents, [depths(tree) for tree in trees])], snakemake.output[0]
    )
