"""`busyhour compile`."""

from pathlib import Path
from typing import Annotated

import typer

from busyhour.commands.shared.terminal import print_status, show_progress


def run_compile(
    portable: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Compile for any CPU of this architecture into DIR, for BUSYHOUR_PRECOMPILED_DIR.",
        ),
    ] = None,
) -> None:
    """Compile the model now, instead of in the first run."""
    from busyhour.algorithms.kernels import precompile

    process_count = max(precompile.get_process_count(), 1)
    with show_progress("Compiling", 1) as advance:
        if portable:
            errors = precompile.compile_portable_kernels(portable, process_count, advance)
        else:
            errors = precompile.compile_kernels(
                precompile.read_signatures(), process_count, advance
            )
    for kernel_name, error in errors.items():
        print_status(f"busyhour: cannot compile {kernel_name}: {error}")
    if errors:
        raise typer.Exit(1)
    print_status("All kernels are compiled.")
