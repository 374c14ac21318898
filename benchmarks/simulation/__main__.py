"""Run seeded cases, print the log of each that has a fault, and sum up what they went through."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice

from benchmarks.simulation.compose import compose
from benchmarks.simulation.judge import judge
from benchmarks.simulation.play import play
from benchmarks.simulation.report import story, summary, verdicts

_SHARING_A_SERVER = 100


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes play cases")
    parser.add_argument("--waits", action="store_true", help="skip the seeds whose cases have no wait or deadline")
    parser.add_argument("--seed", type=int, nargs="+", help="play only these cases, and print the world's logs")
    given = parser.parse_args()
    if given.seed:
        worlds = list(play(given.seed))
        print(*map(story, worlds), sep="\n\n")
        raise SystemExit(any(judge(world.log) for world in worlds))

    wanted = (seed for seed in count(given.first_seed) if not given.waits or compose(seed).has_time)
    seeds = list(islice(wanted, given.cases))
    batches = [seeds[start : start + _SHARING_A_SERVER] for start in range(0, len(seeds), _SHARING_A_SERVER)]
    judged = []
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as workers:
        for batch in workers.map(verdicts, batches):
            judged += batch
            print(*(f"{verdict.story}\n\n" for verdict in batch if verdict.faults), sep="", end="", flush=True)
    print(f"Seeds {seeds[0]} to {seeds[-1]}", summary(judged), sep="\n")
    raise SystemExit(any(verdict.faults for verdict in judged))


if __name__ == "__main__":
    main()
