"""`edge serve`"""

import logging
from pathlib import Path

import click

from edge.cli import options


@click.command(cls=options.Command)
@click.argument("station_file", metavar="[STATION.toml]", required=False, type=options.PATH)
@click.option("--bundle", type=options.PATH, help="The bundle to serve.")
@click.option("--bind", metavar="ADDRESS", help="Where cameras send frames.  [default: tcp://127.0.0.1:5555]")
@click.option("--metrics", metavar="HOST:PORT", help="For /metrics, /healthz and /readyz.  [default: 127.0.0.1:9108]")
@click.option("--deadline-ms", type=options.POSITIVE, help="From a frame's arrival to its reply.  [default: 1000]")
@click.option("--state-dir", type=options.PATH, help="Where the station keeps its state.")
@click.option("--backend", type=options.BACKENDS, help="Used, or refused with the reason.")
@click.option("--precision", type=options.PRECISIONS, help="auto: the fastest validated.")
@options.triton_option
@click.option("--any-scene", is_flag=True, default=None, help="Also serve a bundle that was not taught its scene.")
@click.option("--allow-repeats", is_flag=True, default=None, help="Let a repeated picture pass, as a trial needs.")
@click.option("--check", is_flag=True, help="Test the settings and every bundle, then exit without listening.")
def serve(station_file: Path | None, check: bool, **flags: object) -> None:
    """Run an inspection station. Options override the station file.

    Stops on SIGTERM or Ctrl-C, once the frames that it accepted are answered. SIGHUP reloads the recipes.
    Exits with 2 when it cannot start.
    """
    from edge.config import load_station

    if check:
        from edge.daemon.check import check_station

        for line in check_station(load_station(station_file, flags)):
            click.echo(f"ok: {line}")
        return
    from edge.daemon import server

    logging.getLogger("edge").setLevel(logging.INFO)
    server.serve(lambda: load_station(station_file, flags, serving=True))
