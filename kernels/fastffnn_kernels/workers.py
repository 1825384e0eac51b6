"""The loop that every thread runs: slab after slab, phase after phase, claiming tasks.

There is no barrier, which could hang when workers share a thread. A phase ends when its tasks are done, whoever did
them, so any one worker can finish a call alone.
"""

from .blocks import Slab
from .memory import Pointer, advance, data_of, float64_at, int64_at, job_in, plan_at, stack, task_at
from .native import spliced
from .processor import atomic_add, atomic_load, atomic_max, flush_subnormals, restore_mode, wait
from .products import ZEROS
from .target import VECTOR_BYTES
from .tasks import run_task
from .updates import SPARE_SCALAR, set_step_scalars

CLAIM_WORDS = 16  # two cache lines apart, since processors fetch them in pairs
# A worker keeps to its own tasks, whose data is in its cache, and helps out only after some microseconds.
_SPINS_BEFORE_HELPING, _SPINS_BEFORE_YIELDING = 256, 4096
_CONSTANTS = ZEROS + VECTOR_BYTES // 4  # a rule loads the one as the start of a whole vector


@spliced
def work(packed_job: int, worker: int, workers: int, like: Pointer) -> None:
    """`like` is only there for its type: it points to the network's floats."""
    job = job_in(packed_job)
    plan = plan_at(job.plan, 0)
    mode = flush_subnormals(worker)
    phases, done = int64_at(data_of(plan.phases)), int64_at(data_of(job.claims) if workers > 1 else 0)
    scalars, constants = stack(SPARE_SCALAR + 1, float64_at(0)), stack(_CONSTANTS, like)
    for i in range(_CONSTANTS):
        constants[i] = i == ZEROS
    batches, slabs_per_batch = -(-job.epoch_rows // job.batch_size), -(-job.batch_size // plan.slab)
    step, within = divmod(job.start, slabs_per_batch)
    epoch, batch = divmod(step, batches)
    goal, is_helping = 0, False
    for _ in range(job.start, job.stop):
        batch_rows = min(job.batch_size, job.epoch_rows - batch * job.batch_size)
        rows = min(plan.slab, batch_rows - within * plan.slab)
        divisor = float64_at(data_of(job.divisors))[epoch * batches + batch] if job.divisors else batch_rows
        position, is_last = batch * job.batch_size + within * plan.slab, within * plan.slab + rows == batch_rows
        slab = Slab(epoch, batch, position, rows, batch_rows, within == 0, is_last, divisor)
        if job.learning_rates:
            set_step_scalars(job, slab, job.steps + epoch * batches + batch + 1, scalars)
        for phase in range(plan.phase_count if rows > 0 else 0):  # a short last batch has empty slabs
            first, count = phases[phase], phases[phase + 1] - phases[phase]
            if workers == 1:
                for task in range(first, first + count):
                    run_task(job, plan, task_at(plan.tasks, task), slab, worker, scalars, constants)
                continue
            goal += count
            finished = 0
            for task in range(first - (-count * worker // workers), first - (-count * (worker + 1) // workers)):
                if atomic_max(advance(done, (task + 1) * CLAIM_WORDS), goal) < goal:
                    run_task(job, plan, task_at(plan.tasks, task), slab, worker, scalars, constants)
                    finished += 1
            reached = atomic_add(done, finished) + finished if finished else atomic_load(done)
            spins, is_helping = _SPINS_BEFORE_HELPING if is_helping else 0, False
            while reached < goal:
                if spins == _SPINS_BEFORE_HELPING:
                    for task in range(first + count - 1, first - 1, -1):
                        claim = advance(done, (task + 1) * CLAIM_WORDS)
                        if atomic_load(claim) < goal and atomic_max(claim, goal) < goal:
                            run_task(job, plan, task_at(plan.tasks, task), slab, worker, scalars, constants)
                            atomic_add(done, 1)
                            is_helping = True
                wait(spins > _SPINS_BEFORE_YIELDING)
                spins, reached = spins + 1, atomic_load(done)
        within += 1
        if within == slabs_per_batch:
            epoch, batch, within = (epoch + 1, 0, 0) if batch + 1 == batches else (epoch, batch + 1, 0)
    restore_mode(mode)
