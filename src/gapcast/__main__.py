from gapcast.cli.app import app

app(prog_name="gapcast")
