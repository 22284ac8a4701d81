"""Which jobs serve which candidates, known from the project file before a run starts."""

from collections.abc import Iterator, Sequence

from trainshed.pipeline.graph.step import CandidateFanOut, FanOut
from trainshed.project.definition import Project
from trainshed.recipes.backbones import select_backbone_name
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.recipe import RECIPES


def get_candidate_parts(
    project: Project, fan_outs: Sequence[FanOut]
) -> Iterator[tuple[Candidate, list[str]]]:
    """Yield each candidate with the parts of `fan_outs` that serve it."""
    for candidate in project.resolve_candidates():
        backbone = None
        if RECIPES[candidate.recipe].is_pretrained:
            gpu_count = project.get_resources(candidate).gpus
            backbone = select_backbone_name(candidate.backbone, candidate.effort, gpu_count)
        parts = (
            fan_out.get_part(str(candidate.name), backbone)
            for fan_out in fan_outs
            if isinstance(fan_out, CandidateFanOut)
        )
        yield candidate, list(filter(None, parts))
