"""The tick's duration against MVDet as the MVSelect paper configures it, with the same number of views."""

from collections.abc import Iterator

from benchmarks.speed.profiler import ProfilingEngine
from benchmarks.speed.table import format_row, format_target_row
from benchmarks.speed.tick import profile_ticks
from benchmarks.speed.untrained import build_int8_engine, create_untrained_loop, derive_manifest
from benchmarks.speed.workload import Workload
from edge.video.frame_set import FrameSet
from trainer.core.distributed import configure_device
from trainer.core.torch_engine import TorchEngine
from trainer.detection.config import PRESETS
from trainer.detection.network import DetectionNetwork
from trainer.options import Preset

BASELINE_INTERVAL_TICKS = 100
TARGET_SPEEDUPS = {"in eager PyTorch": 200, "compiled to INT8": 25}


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield the speedups. The baselines are interleaved with the model's ticks, so that all have the same load."""
    architecture, _ = PRESETS[Preset.PAPER]
    manifest = derive_manifest(workload.model.manifest, workload.rig, architecture)
    device, _ = configure_device()
    eager_engine = TorchEngine(DetectionNetwork.from_manifest(manifest).to(device))
    with ProfilingEngine(eager_engine) as eager_profiler, ProfilingEngine(build_int8_engine(manifest)) as int8_profiler:
        profilers = (eager_profiler, int8_profiler)
        loops = [create_untrained_loop(profiler, manifest, workload.rig) for profiler in profilers]

        def run_baselines(tick_index: int, frame_set: FrameSet) -> None:
            if tick_index % BASELINE_INTERVAL_TICKS == 0:
                for profiler, loop in zip(profilers, loops, strict=True):
                    profiler.profile_tick(loop, frame_set)

        profile = profile_ticks(workload, run_baselines)
    yield format_row(f"The model's tick, on {profile.engine_name}", str(profile))
    for (description, target_speedup), profiler in zip(TARGET_SPEEDUPS.items(), profilers, strict=True):
        baseline_ms = profiler.compute_median_ms("tick")
        speedup = baseline_ms / profile.profiler.compute_median_ms("tick")
        label = f"Speedup over the paper's preset {description}, which takes {baseline_ms:,.0f} ms"
        yield format_target_row(label, speedup, "{:.0f} times", min_value=target_speedup)
