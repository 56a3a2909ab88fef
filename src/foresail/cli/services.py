import typer

from foresail.cli.options import DEFAULT_CONFIG, ConfigFile


def services(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Check the config, and list its services."""
    from foresail.config import load_config

    typer.echo("\n".join(load_config(config).services))
