from tvmicro.cli import main

main()
