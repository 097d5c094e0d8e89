from perfwatch.cli.main import main

main()
