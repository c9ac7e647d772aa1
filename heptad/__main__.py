from heptad.cli import main

main()
