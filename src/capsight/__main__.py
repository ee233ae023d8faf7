from capsight.cli import main

main()
