"""The `msmlab` command. Exit status: 0 done, 1 a wrong proof, witness or answer, 2 bad input."""

import enum
import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm.auto import tqdm

from .. import prover as groth16
from ..curves import G1, G2
from ..field import Fp
from ..prover.files import naming
from ..runtime import DeviceError, get_device
from ..timeline import Recorder, plot_timelines
from ..timeline.atomic import write_atomically
from .circuits import generate_circuit
from .demo import prove_monolithic, prove_split
from .doctor import examine
from .rates import bench_field, with_shares
from .records import Record
from .reports import print_record, print_stages, print_table
from .samples import precompile
from .suites import full_suite, usual_suite
from .timing import WrongAnswerError

app = typer.Typer(
    help="BLS12-381 kernels and a Groth16 prover, in Python.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # those print local variables, and so the witness
)

DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
_DEMO_PROOFS = 4


class Benchmark(enum.StrEnum):
    FIELD = "field"
    MSM = "msm"
    BATCH_ADD = "batch-add"
    NTT = "ntt"
    PROVE = "prove"


class GroupName(enum.StrEnum):
    G1 = "G1"
    G2 = "G2"


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for its files.")] = Path("msmlab-demo"),
    device: DeviceOption = "auto",
) -> None:
    """Prove a PoRep-shaped circuit as supraseal-c2 would, with and without start/finalize."""
    chosen = get_device(device)
    out.mkdir(parents=True, exist_ok=True)
    print(f"Device: {chosen.model}", flush=True)
    precompile(chosen)
    circuit, witness = generate_circuit(
        22 if chosen.is_cuda else 13, "porep", chosen, full_share=0.092
    )
    print(f"Making a key for {circuit!r}", flush=True)
    key = groth16.setup(circuit, chosen).to("cpu")
    prover, inputs = (
        groth16.Prover(key, chosen, placement="reference"),
        circuit.evaluate(witness, chosen),
    )
    prove_split(
        prover, inputs, 2
    )  # loads the kernels and pins memory, which a proof does not pay for
    runs = [way(prover, inputs, _DEMO_PROOFS) for way in (prove_monolithic, prove_split)]
    proofs, public = [proof for run in runs for proof in run.proofs], key.public_inputs(witness)
    if not all(groth16.verify(key, public, proof) for proof in proofs):
        raise WrongAnswerError("a proof did not verify")
    for run, name in zip(runs, ("monolithic", "split"), strict=True):
        print_stages(run.trace)
        run.trace.save(out / f"trace-{name}.json")
    plot_timelines(*(run.trace for run in runs)).savefig(picture := io.BytesIO(), format="png")
    write_atomically(out / "timeline.png", picture.getvalue())
    groth16.save_proof(out / "proof.json", proofs[-1])
    groth16.save_public(out / "public.json", public)
    groth16.save_verifying_key(out / "circuit.vk", key)
    print(f"All {len(proofs)} proofs verified. The picture, the traces and a proof are in {out}")


@app.command()
def prove(
    key: Annotated[Path, typer.Argument(help="A snarkjs .zkey or a bellman .params.")],
    witness: Annotated[Path, typer.Argument(help="A .wtns file.")],
    proof: Annotated[Path, typer.Argument(help="Where to write JSON (*.json) or 192 bytes.")],
    public: Annotated[Path, typer.Argument(help="Where to write the public inputs.")],
    r1cs: Annotated[Path | None, typer.Option(help="The circuit, which a .params needs.")] = None,
    blinding: Annotated[
        str | None, typer.Option(metavar="R,S", help="For tests only: it gives the witness away.")
    ] = None,
    trace: Annotated[Path | None, typer.Option(help="Save the stages' spans here.")] = None,
    placement: Annotated[str, typer.Option(help="fast or reference.")] = "fast",
    trust_key: Annotated[
        bool, typer.Option("--trust-key", help="Skip its subgroup check.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Make a Groth16 proof, and write it if it verifies."""
    fixed = None if blinding is None else _parse_blinding(blinding)
    settings = groth16.Placement.preset(placement)
    _require_writable(
        [p for p in (proof, public, trace) if p], [p for p in (key, witness, r1cs) if p]
    )
    values, circuit = groth16.load_witness(witness), groth16.load_circuit(r1cs) if r1cs else None
    loaded = groth16.load_key(key, check_subgroup=not trust_key, device=device)
    with naming(key):
        if not (circuit or loaded.snarkjs):
            raise ValueError("a key in bellman's format holds no circuit: give that with --r1cs")
        prover, recorder = (
            groth16.Prover(loaded, device, circuit=circuit, placement=settings),
            Recorder(),
        )
    with naming(witness):
        try:
            result = prover.prove(values, fixed, recorder=recorder)
        except groth16.UnsatisfiedError as error:
            raise WrongAnswerError(f"{witness}: {error}: nothing written") from None
    inputs = loaded.public_inputs(values)
    if not groth16.verify(loaded, inputs, result):
        cause = (
            f"{key} is not a key for {r1cs}"
            if r1cs
            else f"{witness} does not satisfy the circuit of {key}"
        )
        raise WrongAnswerError(f"{cause}: nothing written")
    groth16.save_proof(proof, result)
    groth16.save_public(public, inputs)
    if trace:
        recorder.trace(title=key.name, device=prover.device.model).save(trace)


@app.command()
def setup(
    r1cs: Annotated[Path, typer.Argument(help="The circuit.")],
    key: Annotated[Path, typer.Argument(help="Where to write the proving key (.params).")],
    vk: Annotated[Path, typer.Argument(help="Where to write the verifying key (.vk).")],
    device: DeviceOption = "auto",
) -> None:
    """Make a key in bellman's format, FOR RESEARCH ONLY: one process sees all its secrets."""
    _require_writable([key, vk], [r1cs])
    made = groth16.setup(groth16.load_circuit(r1cs), device)
    groth16.save_key(key, made)
    groth16.save_verifying_key(vk, made)
    print(f"Wrote {key} and {vk}. They are for research only: this was no ceremony.")


@app.command()
def verify(
    vk: Annotated[Path, typer.Argument(help="snarkjs's verification_key.json or bellman's .vk.")],
    public: Annotated[Path, typer.Argument(help="A JSON list of the public inputs.")],
    proof: Annotated[Path, typer.Argument(help="snarkjs's proof.json or bellman's 192 bytes.")],
) -> None:
    """Check a Groth16 proof."""
    loaded = groth16.load_verifying_key(vk), groth16.load_public(public), groth16.load_proof(proof)
    with naming(public):
        if not groth16.verify(*loaded):
            raise WrongAnswerError(f"{proof} is not valid for this key and these inputs")
    print("The proof is valid.")


@app.command()
def doctor() -> None:
    """Show what is installed, and try each device."""
    findings = list(examine())
    print_table("", ["", ""], ([finding.subject, finding.detail] for finding in findings))
    if any(finding.is_fault for finding in findings):
        raise typer.Exit(2)


@app.command()
def bench(
    benchmark: Benchmark,
    log_size: Annotated[
        list[int] | None, typer.Option(min=0, max=30, help="2^N inputs; may be repeated.")
    ] = None,
    group: Annotated[
        list[GroupName] | None, typer.Option(case_sensitive=False, help="Default: both.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Timed runs after the warm-up.")] = 5,
    full: Annotated[
        bool, typer.Option("--full", help="Every case of the published records.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print a benchmark record.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Time a kernel or the prover, and check every answer."""
    chosen = get_device(device)
    precompile(chosen, probes=True)
    if full and (log_size or group):
        raise ValueError("--full has its own sizes and groups")
    groups = [{"G1": G1, "G2": G2}[name] for name in group or GroupName]
    cases = (
        full_suite(benchmark, chosen) if full else usual_suite(benchmark, chosen, log_size, groups)
    )
    ceiling = bench_field(Fp, device=chosen, repeats=repeats).figures["giga_per_s"]
    results, failure = [], None
    for case in tqdm(cases, benchmark.value, leave=False, disable=None):
        try:
            results.append(with_shares(case(repeats=repeats), ceiling, chosen))
        except DeviceError as error:  # a size that this card cannot hold must not cost the others
            failure = error
    record = Record.of(chosen, results)
    record.environment["fp_giga_per_s"] = round(ceiling, 4)
    if json:
        sys.stdout.write(record.to_json())
    else:
        print_record(record)
    if failure:
        raise DeviceError(f"{len(cases) - len(results)} cases could not run: {failure}")


def _parse_blinding(text: str) -> tuple[int, int]:
    try:
        r, s = map(int, text.split(","))
    except ValueError:
        raise ValueError("--blinding takes two integers with a comma between, like 11,13") from None
    return r, s


def _require_writable(outputs: list[Path], inputs: list[Path]) -> None:
    """Find out before the work, and before one of the files has been replaced."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path}: {'is a' if path.is_dir() else 'no such'} folder")
        if path.resolve() in taken and not path.is_char_device():
            raise ValueError(f"{path}: named twice, so writing it would lose the other file")
        taken.add(path.resolve())


def main() -> None:
    def say(message: Any, *_: Any, **__: Any) -> None:
        print(f"msmlab: {message}", file=sys.stderr)

    warnings.showwarning = say
    try:
        app()
    except WrongAnswerError as error:
        say(error)
        sys.exit(1)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(2)
    except (ValueError, DeviceError, MemoryError) as error:
        say(error)
        sys.exit(2)
