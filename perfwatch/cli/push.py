import click

from perfwatch.cli.common import current_workspace, format_option, print_result


@click.command("push")
@click.argument("remote", required=False)
@click.option("--private", is_flag=True, help="Also send runs of uncommitted edits and unpushed commits.")
@format_option()
def command(remote: str | None, private: bool, output_format: str) -> None:
    """Send your runs to REMOTE, so that other machines can use them.

    It sends the runs, voids and aliases that are missing or damaged there. Your own runs of
    uncommitted edits, and of commits that you have not pushed with git, stay here.

    REMOTE is a folder, git:BRANCH (on origin) or s3://BUCKET/PREFIX. Default: the `remote` setting.

    \b
    Example:
      perfwatch push git:perfwatch-data
    """
    from perfwatch.usecases.share.transfer import push, remote_address

    workspace = current_workspace()
    sent = push(workspace, remote_address(workspace, remote), private=private)
    result = {"runs": sent.runs, "amendments": sent.amendments, "left_out": sent.left_out}
    sentence = f"Pushed {sent.runs} run(s) and {sent.amendments} amendment(s)."
    if sent.left_out:
        sentence += f" Left out {sent.left_out} run(s) of uncommitted work or unpushed commits."
    print_result(output_format, result, sentence)
