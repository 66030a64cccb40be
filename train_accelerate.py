"""Train or fine-tune PAML: `accelerate launch train_accelerate.py --data DATA --output DIR`.

`train` sets a run up, `Run.fit` is the loop, and `Run.take_step` is one step of it.
"""

import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from paml.cli.train import parse_job
from paml.errors import PamlError, requiring_extras, run_command

with requiring_extras():
    import torch
    from accelerate import Accelerator
    from accelerate.utils import gather_object, set_seed
    from tqdm import tqdm
    from transformers import BatchFeature

    from modeling_paml.modeling_paml import PamlModel
    from paml.corpora import mix
    from paml.digests import weights_digest
    from paml.provenance import Training
    from paml.training.batches import Batcher, prefetch
    from paml.training.checkpoints import RunFolder, RunState
    from paml.training.job import Job
    from paml.training.optimization import apply_schedule, make_optimizer
    from paml.training.recipe import load_recipe
    from paml.training.runtime import (
        keep_freed_memory,
        largest_anywhere,
        make_accelerator,
        noting_signals,
        save_memory_by_recomputing,
    )
    from paml.training.sampling import Plan, Rows, Sample, share
    from paml.training.start import describe_run, first_model, load_data
    from paml.training.validation import Validation, validate_and_calibrate

logger = logging.getLogger("paml.train")


def train(job: Job) -> int:
    folder = RunFolder(job.output)
    saved = folder.saved_state(job.resume)
    init = job.init or (saved.init if saved else None)
    if saved and not job.recipe:
        recipe = saved.recipe.changed(job.changes)
    else:
        recipe = load_recipe(job.recipe or ("finetune" if init else "small")).changed(job.changes)
    accelerator = make_accelerator(job, recipe)
    keep_freed_memory()

    with accelerator.local_main_process_first():  # the others find the downloads in the cache
        corpora, validation_corpus = load_data(job, recipe)
        set_seed(recipe.seed)
        model, processor = first_model(init, recipe)
    batcher = Batcher(Rows(mix(corpora), recipe.drop_repeats), processor)
    validation_batcher = Batcher(Rows(validation_corpus), processor)
    plan = Plan(batcher.rows, recipe)

    digests = {
        "training rows": batcher.rows.digest(),
        "validation rows": validation_batcher.rows.digest(),
        "vision backbone weights": weights_digest(model.encoder.vision_backbone),
        "text backbone weights": weights_digest(model.encoder.text_backbone),
    }
    model.to(accelerator.device).eval()
    optimizer = make_optimizer(model, recipe, accelerator.mixed_precision == "bf16")
    state = RunState(recipe, init, digests)
    if saved:
        folder.check_same_run(saved, recipe, digests)
        folder.load_checkpoint(recipe, model, optimizer)
        state = replace(saved, recipe=recipe)
        logger.info("Resuming after step %d", state.step)

    if not recipe.backbone_learning_rate and not recipe.augment:
        with accelerator.autocast():
            batcher.cache_features(model.encoder, plan.used())
            validation_batcher.cache_features(model.encoder, validation_batcher.rows.samples(1))
    if recipe.gradient_checkpointing:
        save_memory_by_recomputing(model)
    parallel_model, optimizer = accelerator.prepare(model, optimizer)
    if accelerator.scaler and state.scaler:
        accelerator.scaler.load_state_dict(state.scaler)

    record = describe_run(init, recipe, corpora, validation_corpus, plan.total_steps)
    parts = (model, parallel_model, optimizer, plan, batcher, validation_batcher)
    status = Run(accelerator, folder, state, record, *parts).fit()
    accelerator.end_training()
    return status


@dataclass
class Run:
    accelerator: Accelerator
    folder: RunFolder
    state: RunState
    record: Training
    model: PamlModel
    parallel_model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    plan: Plan
    batcher: Batcher
    validation_batcher: Batcher

    def fit(self) -> int:
        """Train to the plan's end, or until a signal. Return the exit status."""
        accelerator, state, plan = self.accelerator, self.state, self.plan
        logger.info(
            "%d steps, %d an epoch, on %d %s process(es)",
            *(plan.total_steps, plan.steps_per_epoch),
            *(accelerator.num_processes, accelerator.device.type),
        )
        if state.step == 0:
            state.before = self.validate() if state.init else None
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
                rate = self.optimizer.param_groups[-1]["lr"]
                accelerator.log({"train/loss": loss, "train/learning_rate": rate}, state.step)

                validates = plan.validates_after(state.step)
                if validates:
                    progress.clear()
                    self.keep_if_best(self.validate())
                stop = largest_anywhere(signals[-1], accelerator)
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
        mine = share(batch, passes, accelerator.process_index, accelerator.num_processes)
        return [(samples, self.batcher(samples)) for samples in mine]

    def take_step(
        self, batch: list[Sample], passes: list[tuple[list[Sample], BatchFeature]]
    ) -> float:
        """Update the weights once, and return the mean loss of the whole batch's phrases."""
        accelerator, recipe, step = self.accelerator, self.state.recipe, self.state.step
        self.parallel_model.train()
        self.model.encoder.grid_size = self.plan.grid_size(step, self.model.config.grid_size)
        if not recipe.backbone_learning_rate:
            self.model.encoder.vision_backbone.eval()
            self.model.encoder.text_backbone.eval()
        torch.manual_seed(hash((recipe.seed, step, accelerator.process_index)))  # for dropout

        phrases = sum(len(sample.rows) for sample in batch)
        total = torch.zeros((), device=accelerator.device)
        for samples, inputs in passes:
            with accelerator.accumulate(self.parallel_model):
                outputs = self.parallel_model(**inputs.to(accelerator.device))
                self.stop_unless_finite(samples, outputs.loss, outputs.pred_boxes)
                # Accelerate averages the parts, and they differ in their numbers of phrases.
                loss = outputs.loss * len(inputs["labels"]) / phrases
                accelerator.backward(loss * len(passes) * accelerator.num_processes)
                total += loss.detach()

        apply_schedule(self.optimizer, recipe, step, self.plan.total_steps)
        norm = accelerator.clip_grad_norm_(self.model.parameters(), recipe.max_grad_norm)
        if accelerator.scaler is None:  # with fp16, an overflow only skips the step
            self.stop_unless_finite([sample for mine, _ in passes for sample in mine], norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return accelerator.reduce(total, "sum").item()

    def stop_unless_finite(
        self, samples: list[Sample], value: torch.Tensor, boxes: torch.Tensor | None = None
    ) -> None:
        """Stop all processes before the fault reaches the weights or the checkpoint."""
        finite = bool(value.isfinite())
        if not largest_anywhere(not finite, self.accelerator):
            return
        rows = [] if finite else [row for sample in samples for row in sample.rows]
        if rows and boxes is not None and not boxes.isfinite().all():
            rows = [row for row, box in zip(rows, boxes, strict=True) if not box.isfinite().all()]
        sources = gather_object([self.batcher.rows.sources[row] for row in rows])
        raise PamlError(
            f"step {self.state.step + 1}: the {'gradient' if boxes is None else 'loss'} is not "
            f"finite on {'; '.join(dict.fromkeys(sources))}. The checkpoint is untouched. "
            "Check these rows, or lower --learning-rate."
        )

    def validate(self) -> Validation:
        batcher, workers = self.validation_batcher, self.state.recipe.workers
        result = validate_and_calibrate(self.model, batcher, self.accelerator, workers)
        logger.info("Step %d: %s", self.state.step, result)
        figures = {f"val/{k}": v for k, v in asdict(result).items() if v is not None}
        self.accelerator.log(figures, self.state.step)
        return result

    def keep_if_best(self, result: Validation) -> None:
        state = self.state
        if not result.beats(state.best):
            return
        state.best, state.best_step = result, state.step
        if self.accelerator.is_main_process:
            record = replace(self.record, validation_accuracy=result.accuracy, step=state.step)
            self.folder.save_best(self.model, self.batcher.processor, record)

    def save_checkpoint(self) -> None:
        if self.accelerator.scaler:
            self.state.scaler = self.accelerator.scaler.state_dict()
        if self.accelerator.is_main_process:
            self.folder.save_checkpoint(self.state, self.model, self.optimizer)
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
    return run_command(lambda: train(job))


if __name__ == "__main__":
    sys.exit(main())
