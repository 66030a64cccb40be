"""How ONNX Runtime's sessions use the CPU."""

import os

import onnxruntime

MOST_WORKERS = 8  # unless OMP_NUM_THREADS asks for more


def start_session(path: str) -> onnxruntime.InferenceSession:
    """All threads share each operator."""
    return _start(path, _asked_threads(), [])


def start_narrow_session(path: str) -> onnxruntime.InferenceSession:
    """For operators that are too small to share. Each worker runs the graph on inputs of its own.

    At their width, the fused layer norm is slower than the plain one.
    """
    return _start(path, 1, ["SkipLayerNormFusion"])


def count_workers() -> int:
    return _asked_threads() or min(os.cpu_count() or 1, MOST_WORKERS)


def _asked_threads() -> int:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if threads.isdecimal() else 0


def _start(path: str, threads: int, unfused: list[str]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads  # 0 is one for each core
    # Or else one graph's idle threads spin, and take the cores from the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=unfused
    )
