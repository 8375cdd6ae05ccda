"""Print docs/commands.md, which is made from each command's help.

python scripts/commands_page.py > docs/commands.md
"""

import click

from streamscale.cli.commands import COMMANDS
from streamscale.cli.main import cli

INTRODUCTION = """\
# Commands

Made by `scripts/commands_page.py` from each command's `--help`.

- **DATA** is a file, a folder, a glob, a URL, or `-` for standard input. Put it before `--test`
  and `--validation`: after them it is refused, since a shell glob would turn test files into
  training files.
- **COL** is a column's name or, if no column has that name, a glob.
- **OUT** is one file if it ends in `.parquet`, `.csv` or `.tsv` (the last two also with `.gz` or
  `.zst`), CSV on standard output if it is `-`, and otherwise a folder of Parquet parts.
- Results go to standard output; progress and warnings go to standard error. Progress shows only
  on a terminal, and `NO_COLOR` turns colour off.
- The exit status is 0 on success, 1 for a refused input or a failed job, 2 for wrong usage, and
  130 after Ctrl-C, SIGTERM or SIGHUP. An option that cannot apply is an error.
- An interrupted job cleans up first. Ctrl-C again, a second or more later, ends it at once.
- For completion in Bash, run `eval "$(_STREAMSCALE_COMPLETE=bash_source streamscale)"`. Zsh and
  Fish take `zsh_source` and `fish_source`.
"""


def page() -> str:
    root = click.Context(cli, info_name="streamscale", terminal_width=80)
    sections, groups = [INTRODUCTION], {}
    for command in COMMANDS:
        context = click.Context(command, root, command.name)
        sections.append(f"## {command.name}\n\n```text\n{command.get_help(context)}\n```\n")
        for flag in command.flags(context):
            if flag.group:
                names, meaning = flag.get_help_record(context)
                groups.setdefault(flag.group, {})[names.replace("|", " or ")] = meaning
    for group, flags in groups.items():
        rows = "".join(f"| `{names}` | {meaning} |\n" for names, meaning in flags.items())
        sections.append(f"## {group} options\n\n| Option | Meaning |\n|---|---|\n{rows}")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
