from readyby.cli.main import main

main()
