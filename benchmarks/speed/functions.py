"""The job that times the Python functions, as in a notebook: both sides have imported their libraries and run once."""

from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

from benchmarks.common.workspace import Workspace
from benchmarks.speed import alternatives
from benchmarks.speed.commands import STOCK, CommandTimer, train_small_model
from benchmarks.speed.inputs import Timing, create_dicom_files, measure_min_time
from monai_ppe import export_dataset, predict_images


def time_functions(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace)
    model = train_small_model(workspace)
    table_path = timer.scratch / "results.csv"

    def time_second_call(function: Callable[[], object]) -> float:
        for _ in range(2):
            timer.reset_scratch()
            with redirect_stdout(StringIO()):
                seconds = measure_min_time(function, repeat_count=1)
        return seconds

    for count, size in ((40, 2500), (1000, 224)):
        source = create_dicom_files(workspace, count, size=size)
        files = f"{count:,} DICOM files of {size:,} px"
        our_time = time_second_call(partial(export_dataset, source, timer.output_directory, key_file=timer.key))
        alternative_time = time_second_call(partial(alternatives.run_stock_export, source, timer.output_directory))
        yield Timing(f"`export_dataset`, {files}, s", STOCK, our_time, alternative_time)

        our_time = time_second_call(partial(predict_images, source, table_path, model=model, key_file=timer.key))
        alternative_time = time_second_call(partial(alternatives.run_stock_predict, source, model))
        yield Timing(f"`predict_images`, {files}, s", f"{STOCK} and the same network", our_time, alternative_time)
