from adrank.cli.main import main

main()
