from histozoo.cli.main import main

main()
