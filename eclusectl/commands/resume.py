"""`ecluse resume`: end a pause, and leave the rest of its rule alone."""

import click

from eclusectl.edits import Json, about_a_rule, editing


@click.command()
@about_a_rule
@editing
def command(rule: Json) -> Json:
    """End a pause.

    Name what was paused in the same way. `ecluse limits list` shows the pauses.

    \b
    ecluse resume --provider Yahoo
    """
    return {"action": "resume", "rule": rule}
