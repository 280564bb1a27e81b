"""The `preceptor` command. Commands import what they need when they run, so that help is instant."""

import sys
from functools import partial

import typer

from preceptor.commands import (
    access,
    analysis,
    comparison,
    demo,
    evaluation,
    importing,
    learning,
    policies,
    retraining,
    serving,
    simulation,
    studies,
)
from preceptor.commands.spelling import as_flag
from preceptor.core.options import spelling

TRAIN_EXTRA = {
    "torch",
    "onnxscript",
    "sklearn",
    "scipy",
    "statsmodels",
    "matplotlib",
    "joblib",
    "scikit_posthocs",
    "threadpoolctl",
}

cli = typer.Typer(
    help="Decide what a tutoring system shows a student next, and learn a better policy from the log.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    demo,
    importing,
    simulation,
    learning,
    evaluation,
    comparison,
    analysis,
    retraining,
    policies,
    serving,
    studies,
    access,
):
    cli.add_typer(module.commands)


@cli.callback()
def spell_options_as_flags(context: typer.Context) -> None:
    context.call_on_close(partial(spelling.reset, spelling.set(as_flag)))


def main() -> None:
    try:
        cli()
    except ModuleNotFoundError as error:
        package, _, part = (error.name or "").partition(".")
        if package not in TRAIN_EXTRA:
            raise
        cause = f"the installed {package} lacks {part}" if part else f"{package} is not installed"
        sys.exit(
            f"error: this command needs the train extra, and {cause}; in a checkout, run: "
            "pip install --constraint constraints.txt '.[train]'"
        )
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except Exception as error:
        from pydantic import ValidationError

        from preceptor.core.errors import InvalidInput, PreceptorError

        if isinstance(error, ValidationError):
            error = InvalidInput.from_validation(error)
        if not isinstance(error, PreceptorError):
            raise
        sys.exit(f"error: {error.message}")
