"""Time reading and preparing a CT volume of 512 px slices, against MONAI's load, window, resize and save.

python -m benchmarks.readers.volume_speed HEAD_CT.nii --slices 64 --slices 500 [--end-to-end]
"""

import inspect
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
from monai import transforms

from monai_ppe import generate_key
from monai_ppe.owner.images.volumes import parse_windows, prepare_volume, read_volume
from sample_data.make_volumes import Phantom, draw_phantom, write_nifti, write_series

SIZE = 224
CPU_COLUMNS = ("MONAI, CPU s", "monai-ppe", "Without redaction")
WALL_COLUMNS = ("MONAI script, wall s", "MONAI without its imports", "monai-ppe export", "With --keep-text")


def create_phantom(path: Path, slice_count: int) -> Phantom:
    """Resize a real CT's slices to 512 px and repeat them, since text detection is slower on real anatomy."""
    volume = read_volume([path])
    values = volume.rescale.apply(volume.voxels)
    indices = np.linspace(0, len(values) - 1, slice_count).round().astype(int)
    slices = [cv2.resize(values[index], (512, 512)).round().astype(np.int16) for index in indices]
    return draw_phantom(spacing=(1, 0.5, 0.5))._replace(values=np.stack(slices))


def run_monai(source: Path, output_directory: Path) -> None:
    transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.ScaleIntensityRange(-160, 240, 0, 255, clip=True),
            transforms.Resize((SIZE, SIZE, -1)),
            transforms.SaveImage(output_directory / "monai", output_ext=".nii", output_dtype=np.uint8, print_log=False),
        ]
    )(source)


def run_monai_ppe(source: Path, output_directory: Path, redact_text: bool) -> None:
    volume = read_volume(sorted(source.iterdir()) if source.is_dir() else [source])
    prepared = prepare_volume(volume, size=SIZE, redact_text=redact_text, windows=parse_windows(["soft-tissue"]))
    np.save(output_directory / "volume.npy", prepared.pixels)


def run_monai_script(source: Path, output_directory: Path) -> None:
    """Run `run_monai` in a new process that imports nothing else."""
    imports = f"import sys, numpy as np; from pathlib import Path; from monai import transforms; SIZE = {SIZE}"
    script = "\n".join([imports, inspect.getsource(run_monai), "run_monai(*map(Path, sys.argv[1:]))"])
    subprocess.run([sys.executable, "-c", script, source, output_directory], check=True, capture_output=True)


def run_export_command(source: Path, output_directory: Path, options: Sequence[str] = ()) -> None:
    """Run the whole command under a new key: with its start-up, self-check, index, encryption and report."""
    directory = Path(tempfile.mkdtemp(dir=output_directory))
    generate_key(directory / "key")
    command = [sys.executable, "-m", "monai_ppe", "export", source, directory / "out", "--key-file", directory / "key"]
    subprocess.run([*command, "--window", "soft-tissue", *options], check=True, capture_output=True)


def measure_seconds(job: Callable[[], None], clock: Callable[[], float]) -> float:
    start = clock()
    job()
    return clock() - start


@click.command(help=__doc__)
@click.argument("path", type=Path)
@click.option("--slices", "slice_counts", type=int, multiple=True, default=[64, 500])
@click.option("--end-to-end", is_flag=True, help="Give the wall time of whole commands, on all cores.")
def main(path: Path, slice_counts: tuple[int, ...], end_to_end: bool) -> None:
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore", UserWarning)  # MONAI warns about a missing GPU decoder
    jobs: list[Callable[[Path, Path], None]]
    if end_to_end:
        jobs = [run_monai_script, run_monai, run_export_command, partial(run_export_command, options=["--keep-text"])]
    else:
        jobs = [run_monai, partial(run_monai_ppe, redact_text=True), partial(run_monai_ppe, redact_text=False)]
    clock = time.perf_counter if end_to_end else time.process_time
    print(f"| Input | {' | '.join(WALL_COLUMNS if end_to_end else CPU_COLUMNS)} |\n|{'---|' * (1 + len(jobs))}")
    for run_index, slice_count in enumerate([4, *slice_counts]):  # the first run loads the libraries
        phantom = create_phantom(path, slice_count)
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            write_series(root / "series", phantom)
            sources = [root / "series", *(write_nifti(root / f"ct{suffix}", phantom) for suffix in (".nii", ".nii.gz"))]
            for source in sources if run_index else sources[:1]:
                cells = [f"{measure_seconds(partial(job, source, root), clock):.2f}" for job in jobs]
                if run_index:
                    print(f"| {source.name}, {slice_count} slices | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
