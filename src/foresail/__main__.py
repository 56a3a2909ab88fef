from foresail.cli import main

main()
