from fairset.cli import main

main()
