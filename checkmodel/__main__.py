from checkmodel.cli.main import run

run()
