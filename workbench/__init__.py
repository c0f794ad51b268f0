"""What a researcher does with the kernels: make workloads, time them, and keep the records."""

from .arrangements import compare_runs, run_four_ways, run_pipeline
from .benchmarks import bench_batch_add, bench_msm, bench_ntt
from .circuits import generate_circuit, repeat_circuit
from .cluster_proofs import ClusterProver, ProofBatch
from .comparison import Comparison, compare, compare_configs
from .costs import formula_cost
from .demo import prove_monolithic, prove_split
from .plots import plot_tables
from .proving import bench_prove
from .rates import bench_field, bench_formula
from .record_plots import plot_records
from .records import Failure, Measurement, Record
from .samples import precompile, recorded, recorded_trace, sample
from .sweeps import Sweep, sweep
from .timeline_bench import bench_analysis
from .timing import WrongAnswerError
from .tuning import Tuning
from .workloads import random_scalars

__all__ = [
    "ClusterProver",
    "Comparison",
    "Failure",
    "Measurement",
    "ProofBatch",
    "Record",
    "Sweep",
    "Tuning",
    "WrongAnswerError",
    "bench_analysis",
    "bench_batch_add",
    "bench_field",
    "bench_formula",
    "bench_msm",
    "bench_ntt",
    "bench_prove",
    "compare",
    "compare_configs",
    "compare_runs",
    "formula_cost",
    "generate_circuit",
    "plot_records",
    "plot_tables",
    "precompile",
    "prove_monolithic",
    "prove_split",
    "random_scalars",
    "recorded",
    "recorded_trace",
    "repeat_circuit",
    "run_four_ways",
    "run_pipeline",
    "sample",
    "sweep",
]
