from lipreading.cli.main import main

main()
