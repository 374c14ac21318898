"""The step that a scheduler calls for a thread or a cron: run what is stored, or else fire the timers that are due."""

from wayline.engine.run import clock
from wayline.serve import crons, wakes
from wayline.serve.runner import Runner
from wayline.serve.timers import cron_id, read_timers


async def step(runner: Runner, target: str) -> bool | float:
    """Do the target's next piece of work, as `Step` describes. It is safe to call again after any death."""
    is_cron = cron_id(target) is not None
    while is_cron or not await runner.run_next(target):
        timers, now = await read_timers(runner.store.database, target), clock.now()
        if not (due := [timer for timer in timers if timer["due"] <= now]):
            return float(timers[0]["due"]) if timers else False
        await (crons.tick if is_cron else wakes.look_at)(runner.store, runner.metrics, target, due)
    return True
