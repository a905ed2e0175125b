"""What the commands share: options, late loading, and the one place where errors become a message."""

import importlib
import json
from typing import Any

import click

from slurm_gpu.errors import UserError
from slurm_gpu.text import printable

config_option = click.option(
    "--config", metavar="FILE", help="Config file [default: $SLURM_GPU_CONFIG, or slurm-gpu.toml beside slurm.conf]."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


class Commands(click.Group):
    """A group that imports a subcommand's module only when it is needed."""

    def __init__(self, *args: Any, modules: dict[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, context_settings={"help_option_names": ["--help", "-h"]}, **kwargs)
        self.modules = modules or {}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self.modules]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return super().get_command(ctx, cmd_name)
        command: click.Command = getattr(importlib.import_module(f"slurm_gpu.cli.{self.modules[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (UserError, OSError) as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error
        except KeyboardInterrupt:
            ctx.exit(130)
