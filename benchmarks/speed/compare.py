"""Time each job against an alternative: python -m benchmarks.speed.compare DATA WORK [JOB ...]

Use an idle machine. `ciphers` needs `pip install scramblekit==0.1.0`. `dicomweb` starts Orthanc, so run it as
`.ci/loopback-only python -m benchmarks.speed.compare ...`.
"""

from pathlib import Path
from pkgutil import resolve_name

import click

from benchmarks.common.workspace import Workspace

# Each job's module is imported only when the job runs.
JOBS = {
    "ciphers": "benchmarks.speed.ciphers:time_ciphers",
    "loader": "benchmarks.speed.commands:time_loader",
    "export": "benchmarks.speed.commands:time_export",
    "feature_export": "benchmarks.speed.feature_export:time_feature_export",
    "dry_run": "benchmarks.speed.commands:time_dry_run",
    "rerun": "benchmarks.speed.commands:time_rerun",
    "predict": "benchmarks.speed.commands:time_predict",
    "functions": "benchmarks.speed.functions:time_functions",
    "link": "benchmarks.speed.link_and_pacs:time_link",
    "dicomweb": "benchmarks.speed.link_and_pacs:time_dicomweb_export",
    "start_up": "benchmarks.speed.commands:time_startup",
    "training": "benchmarks.speed.training:time_training_steps",
    "epochs": "benchmarks.speed.training:time_training_epochs",
    "to_97": "benchmarks.speed.training:time_training_to_target",
}


def run_jobs(workspace: Workspace, jobs: tuple[str, ...]) -> None:
    rows = []
    for name in jobs or JOBS:
        run_job = resolve_name(JOBS[name])
        for job, alternative, our_time, alternative_time in run_job(workspace):
            rows.append(
                [job, alternative, f"{our_time:.2f}", f"{alternative_time:.2f}", f"{alternative_time / our_time:.1f}"]
            )
            click.echo(rows[-1], err=True)
    if rows:
        workspace.write_table("-".join(["speed", *jobs, "jobs"]), ["Job", "Against", "Ours", "Theirs", "Ratio"], rows)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("directory", metavar="WORK", type=click.Path(path_type=Path))
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
def main(data: Path, directory: Path, jobs: tuple[str, ...]) -> None:
    run_jobs(Workspace(data, directory), jobs)


if __name__ == "__main__":
    main()
