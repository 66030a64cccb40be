"""Train or fine-tune a model: `accelerate launch train_accelerate.py --data DATA --output DIR`.

`train` sets a run up, `Run.fit` is the loop, and `Run.take_step` is one step of it. The recipe's
task, grounding, detection or one of the captioner's stages, brings the batches and the loss.
"""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from paml.cli.train import parse_job
from paml.core.errors import PamlError, requiring_extras, run_command

with requiring_extras():
    import torch
    from accelerate import Accelerator
    from accelerate.utils import gather_object, set_seed
    from torch import Tensor
    from tqdm import tqdm
    from transformers import BatchFeature

    from paml.core.batching import prefetch
    from paml.core.outputs import claim
    from paml.core.provenance import Training
    from paml.core.ranks import Ranks
    from paml.kinds import default_recipe, find_task
    from paml.training.checkpoints import RunFolder, RunState
    from paml.training.job import Job
    from paml.training.metrics import Metrics
    from paml.training.optimization import apply_schedule, make_optimizer
    from paml.training.recipe import NetworkRecipe
    from paml.training.runtime import (
        all_reduce_max,
        enable_gradient_checkpointing,
        keep_freed_memory,
        make_accelerator,
        noting_signals,
    )
    from paml.training.sampling import Sample, share
    from paml.training.start import choose_recipe, describe_run, divide_data, read_data
    from paml.training.task import Start, Task

logger = logging.getLogger("paml.train")


def train(job: Job) -> int:
    folder = RunFolder(job.output)
    saved = folder.saved_state(job.resume, find_task)
    init = job.init or (saved.init if saved else None)
    default = partial(default_recipe, job.changes.get("task"), init)
    recipe = choose_recipe(job, saved, default, provisional=True)
    task_class = find_task(recipe.task)
    task_class.check(job, init)
    accelerator = make_accelerator(job, recipe)
    keep_freed_memory()

    with accelerator.local_main_process_first():  # the others find the downloads in the cache
        data = read_data(job, task_class.reads_captions)
        suited = partial(task_class.recipe_for, init, data.training)
        recipe = choose_recipe(job, saved, lambda: suited() or default())
        task_class = find_task(recipe.task)
        corpora, validation_corpus = divide_data(data, recipe, task_class)
        set_seed(recipe.seed)
        start = Start(job, init, saved.digests if saved else None)
        task = task_class(start, recipe, corpora, validation_corpus)
    digests, model = task.digests(), task.model.to(accelerator.device).eval()
    optimizer = make_optimizer(model, recipe, accelerator.mixed_precision == "bf16", task.idle)
    state = RunState(recipe, init, digests)
    if saved:
        folder.check_same_run(saved, recipe, digests)
        folder.load_checkpoint(recipe, model, optimizer)
        state = replace(saved, recipe=recipe)
        logger.info("Resuming after step %d", state.step)

    with accelerator.autocast():
        task.cache()
    if isinstance(recipe, NetworkRecipe) and recipe.gradient_checkpointing:
        enable_gradient_checkpointing(model)
    parallel_model, optimizer = accelerator.prepare(task.trained, optimizer)
    if accelerator.scaler and state.scaler:
        accelerator.scaler.load_state_dict(state.scaler)

    record = describe_run(init, task, corpora, validation_corpus)
    status = Run(accelerator, folder, state, record, task, parallel_model, optimizer).fit()
    accelerator.end_training()
    return status


@dataclass
class Run:
    accelerator: Accelerator
    folder: RunFolder
    state: RunState
    record: Training
    task: Task[Any]
    parallel_model: torch.nn.Module
    optimizer: torch.optim.Optimizer

    def fit(self) -> int:
        """Train to the plan's end, or until a signal. Return the exit status."""
        accelerator, state, plan = self.accelerator, self.state, self.task.plan
        logger.info(
            "%d steps, %d an epoch, on %d %s process(es)",
            *(plan.total_steps, plan.steps_per_epoch),
            *(accelerator.num_processes, accelerator.device.type),
        )
        if state.step == 0:
            state.before = self.validate(is_start=True) if state.init else None
            self.save_checkpoint()  # from here on, the folder holds a run
        if accelerator.is_main_process:
            self.folder.remove_leftovers()
        accelerator.init_trackers("logs")

        batches = map(plan.batch, range(state.step, plan.total_steps))
        hidden = not accelerator.is_local_main_process
        progress = tqdm(desc="Training", initial=state.step, total=plan.total_steps, disable=hidden)
        with progress, noting_signals() as signals:
            for batch, passes in prefetch(self.prepare, batches, state.recipe.workers):
                loss = self.take_step(batch, passes)
                state.step += 1
                progress.set_postfix(loss=f"{loss:.2f}", refresh=False)
                progress.update()
                lr = self.optimizer.param_groups[-1]["lr"]
                accelerator.log({"train/loss": loss, "train/learning_rate": lr}, state.step)

                validates = plan.validates_after(state.step)
                if validates:
                    progress.clear()
                    self.keep_if_best(self.validate())
                stop = all_reduce_max(signals[-1], accelerator)
                if stop or validates or state.step % state.recipe.save_every == 0:
                    self.save_checkpoint()
                if stop:
                    progress.close()
                    logger.info("Saved after step %d. Pass --resume to go on.", state.step)
                    return 128 + stop
        if state.best is None:  # a run that was resumed with fewer steps than it had taken
            self.keep_if_best(self.validate())
        self.report()
        return 0

    def prepare(self, batch: list[Sample]) -> list[tuple[list[Sample], BatchFeature]]:
        """This process's samples and inputs, for each pass of gradient accumulation."""
        accelerator = self.accelerator
        passes = accelerator.gradient_accumulation_steps
        mine = share(batch, passes, Ranks.of(accelerator))
        return [(samples, self.task.inputs(samples)) for samples in mine]

    def take_step(
        self, batch: list[Sample], passes: list[tuple[list[Sample], BatchFeature]]
    ) -> float:
        """Update the weights once, and return the mean loss of the whole batch's rows."""
        accelerator, recipe, step = self.accelerator, self.state.recipe, self.state.step
        self.parallel_model.train()
        self.task.start_step(step)
        torch.manual_seed(hash((recipe.seed, step, accelerator.process_index)))  # for dropout

        rows = sum(len(sample.rows) for sample in batch)
        total = torch.zeros((), device=accelerator.device)
        for samples, inputs in passes:
            with accelerator.accumulate(self.parallel_model):
                inputs = inputs.to(accelerator.device)
                loss, outputs = self.task.loss(self.parallel_model, samples, inputs)
                self.stop_unless_finite("loss", samples, loss, outputs)
                # Accelerate averages the parts, and they differ in their numbers of rows.
                loss = loss * sum(len(sample.rows) for sample in samples) / rows
                accelerator.backward(loss * len(passes) * accelerator.num_processes)
                total += loss.detach()

        apply_schedule(self.optimizer, recipe, step, self.task.plan.total_steps)
        norm = accelerator.clip_grad_norm_(self.task.model.parameters(), recipe.max_grad_norm)
        if accelerator.scaler is None:  # with fp16, an overflow only skips the step
            self.stop_unless_finite("gradient", [s for mine, _ in passes for s in mine], norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return accelerator.reduce(total, "sum").item()

    def stop_unless_finite(
        self, name: str, samples: list[Sample], value: Tensor, outputs: Tensor | None = None
    ) -> None:
        """Stop all processes before the fault reaches the weights or the checkpoint."""
        finite = bool(value.isfinite())
        if not all_reduce_max(not finite, self.accelerator):
            return
        rows = [] if finite else [row for sample in samples for row in sample.rows]
        if rows and outputs is not None and not outputs.isfinite().all():
            rows = [row for row, own in zip(rows, outputs, strict=True) if not own.isfinite().all()]
        sources = gather_object([self.task.rows.sources[row] for row in rows])
        raise PamlError(
            f"step {self.state.step + 1}: the {name} is not finite on "
            f"{'; '.join(dict.fromkeys(sources))}. The checkpoint is untouched. "
            "Check these rows, or lower --learning-rate."
        )

    def validate(self, is_start: bool = False) -> Metrics:
        result = (self.task.validate_start if is_start else self.task.validate)(self.accelerator)
        logger.info("Step %d: %s", self.state.step, result)
        metrics = {f"val/{k}": v for k, v in vars(result).items() if v is not None}
        self.accelerator.log(metrics, self.state.step)
        return result

    def keep_if_best(self, result: Metrics) -> None:
        state = self.state
        if not result.beats(state.best):
            return
        state.best, state.best_step = result, state.step
        if self.accelerator.is_main_process:
            before = state.before.by_name if state.before else None
            record = replace(self.record, validation_score=result.rank[0], step=state.step)
            record = replace(record, before=before, after=result.by_name)
            self.folder.save_best(self.task.model, self.task.processor, record)

    def save_checkpoint(self) -> None:
        if self.accelerator.scaler:
            self.state.scaler = self.accelerator.scaler.state_dict()
        if self.accelerator.is_main_process:
            self.folder.save_checkpoint(self.state, self.task.model, self.optimizer)
        self.accelerator.wait_for_everyone()

    def report(self) -> None:
        show, state = self.accelerator.print, self.state
        show(f"Validation on {self.record.validation_data}")
        if state.before:
            show(f"Before: {state.before}")
        show(f"After:  {state.best}")
        show(f"The model of step {state.best_step} is in {self.folder.path}")


def main(argv: Sequence[str] | None = None) -> int:
    job = parse_job(argv)

    def claim_and_train() -> int:
        with claim([job.output], job.inputs):
            return train(job)

    return run_command(claim_and_train)


if __name__ == "__main__":
    sys.exit(main())
