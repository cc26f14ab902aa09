import click
import yaml

from tvmicro.boards.catalog import all_chips
from tvmicro.cli.output import json_option, print_json, say


@click.command("chips")
@json_option
def command(as_json: bool) -> None:
    """List the known chips, as entries for a boards.yaml."""
    chips = [chip.model_dump(mode="json") for chip in all_chips()]
    if as_json:
        print_json({"chips": chips})
    else:
        entries = {chip.pop("name"): chip for chip in chips}
        for line in yaml.safe_dump({"chips": entries}, sort_keys=False, default_flow_style=None).splitlines():
            say(line)
