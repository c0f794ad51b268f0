"""What a researcher does with the kernels: make workloads, time them, and keep the records."""

from .arrangements import compare_runs, recorded_four_ways, run_four_ways, run_pipeline
from .benchmarks import bench_batch_add, bench_msm, bench_ntt
from .checking import check_piece
from .circuits import generate_circuit, repeat_circuit
from .cluster_proofs import ClusterProver, ProofBatch
from .comparison import Comparison, compare, compare_configs
from .costs import formula_cost
from .demo import prove_monolithic, prove_split
from .effects import piece_share, time_piece
from .faults import WrongPieceError
from .inspection import disassemble_piece, inspect_piece
from .plots import plot_tables
from .prediction import predict_proofs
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
    "WrongPieceError",
    "bench_analysis",
    "bench_batch_add",
    "bench_field",
    "bench_formula",
    "bench_msm",
    "bench_ntt",
    "bench_prove",
    "check_piece",
    "compare",
    "compare_configs",
    "compare_runs",
    "disassemble_piece",
    "formula_cost",
    "generate_circuit",
    "inspect_piece",
    "piece_share",
    "plot_records",
    "plot_tables",
    "precompile",
    "predict_proofs",
    "prove_monolithic",
    "prove_split",
    "random_scalars",
    "recorded",
    "recorded_four_ways",
    "recorded_trace",
    "repeat_circuit",
    "run_four_ways",
    "run_pipeline",
    "sample",
    "sweep",
    "time_piece",
]
