"""What each side writes when it is left to itself. No verdict rests on it, since one near-tie sets the two apart."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.checking.loop import Evidence
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sources.steps import StepSource, run_alone
from checkmodel.checking.steps.chains import Decoding
from checkmodel.values.results import Generation, Result

_MOST_PROMPTS, _MOST_TOKENS = 4, 64


def with_texts(result: Result, plan: Plan, evidence: Evidence, test: Side) -> Result:
    source = evidence.source
    if not (isinstance(source, StepSource) and source.menu and (tokenizer := source.menu.tokenizer)):
        return result
    differing = evidence.yardstick.steps.with_other_tokens

    def written_by(chain: Decoding) -> str:
        return tokenizer.continuation(chain.prompts[0], [int(step[0]) for step in chain.generated[:_MOST_TOKENS]])

    def generation(chain: Decoding) -> Generation:
        own, ending = chain, ""
        if chain.course.name in differing:
            own = chain.anew(min(len(chain.generated), _MOST_TOKENS))
            has_failed = [outcome for outcome in run_alone(StepSource(plan, [own]), test) if outcome.failure]
            ending = " [it fails to run here]" if has_failed else ""
        return Generation(tokenizer.decode(chain.prompts[0]), written_by(chain), written_by(own) + ending)

    if other := result.first_other_token:
        ours, theirs = (replace(own, text=tokenizer.decode([own.id])) for own in (other.reference, other.test))
        result = replace(result, first_other_token=replace(other, reference=ours, test=theirs))
    chains = [own for own in source.chains if isinstance(own, Decoding) and own.generated and not own.course.twins]
    if result.failure or not chains or not (chains[0].layout.decoder and chains[0].layout.decoder.logits):
        return result
    shown = sorted(chains, key=lambda chain: chain.course.name not in differing)[:_MOST_PROMPTS]
    return replace(result, generations=[generation(chain) for chain in chains if chain in shown])
