"""Runs many one-operator models on both backends, and prints those that differ from ONNX Runtime."""

import argparse
import sys
from collections import Counter, defaultdict

from hypothesis import HealthCheck, Phase, given, seed, settings

from properties.onnx_operators.differences import listed
from properties.onnx_operators.drawing import RECIPES, models
from properties.onnx_operators.verdict import BACKENDS, Peer, fault


def explore(operator, options, peer):
    """How many distinct models had each outcome, and the faults by their kind."""
    counts, faults, seen = Counter(), defaultdict(list), set()

    @seed(f"{operator} {options.seed}")
    @settings(
        max_examples=options.examples,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(models([operator]))
    def one(draft):
        key = hash((draft.case.data(draft.shapes), *(x.tobytes() for x in draft.case.feeds.values())))
        if key in seen:
            return
        seen.add(key)
        if (expected := peer.answer(draft)) is None:
            counts["not accepted"] += 1
            return
        counts["accepted"] += 1
        for backend in options.backends:
            if problem := fault(draft, expected, backend):
                known = listed(draft, problem)
                counts["listed" if known else "faults"] += 1
                if not known:
                    faults[backend, problem.partition(":")[0]].append(f"{draft}\n  {backend}: {problem}")
                return

    one()
    return counts, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=sorted(RECIPES), help="all, by default")
    parser.add_argument("--examples", type=int, default=100, help="for each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--show", type=int, default=2, help="models for each kind of fault of an operator")
    options, total, peer = parser.parse_args(), Counter(), Peer()
    for operator in options.operators:
        counts, faults = explore(operator, options, peer)
        total += counts
        print(f"{operator}:", ", ".join(f"{n} {what}" for what, n in sorted(counts.items())), flush=True)
        for examples in faults.values():
            print(*sorted(examples, key=len)[: options.show], sep="\n")
    peer.close()
    drawn = total["accepted"] + total["not accepted"]
    print(
        f"ONNX Runtime accepted {total['accepted']:,} of {drawn:,} models: "
        f"{total['listed']:,} differ as the manual says, and {total['faults']:,} show a fault"
    )
    return bool(total["faults"])


if __name__ == "__main__":
    sys.exit(main())
